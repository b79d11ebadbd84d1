package survey

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
)

// CanRead reports whether a resource could be listed across the cluster.
func (s *Survey) CanRead(resource string) bool { return !s.denied[resource].Has("") }

// CanReadIn reports whether a resource was not refused in a namespace.
func (s *Survey) CanReadIn(resource, namespace string) bool {
	return !s.denied[resource].Has(namespace)
}

// Visible returns the needs without the agents and DaemonSets that the user may not read, which would wrongly seem missing or unready.
func (s *Survey) Visible(needed needs.Needs) needs.Needs {
	needed.Agents = needed.Agents.Without(s.Hidden())
	needed.DaemonSets = slices.DeleteFunc(slices.Clone(needed.DaemonSets), func(ds types.NamespacedName) bool { return !s.CanReadIn("pods", ds.Namespace) })
	var seen, unseen policy.Set
	needed.Guesses = slices.DeleteFunc(slices.Clone(needed.Guesses), func(g needs.Guess) bool {
		if !s.CanReadIn("pods", g.DaemonSet.Namespace) {
			unseen.Add(g.Agent)
			return true
		}
		seen.Add(g.Agent)
		return false
	})
	needed.Agents = needed.Agents.Without(unseen.Without(seen))
	if !needed.Agents.Overlaps(s.Policy.AnyDriver()) {
		needed.Drivers = nil
	}
	return needed
}

// Hidden returns the agents that cannot be judged, because the user may not read their objects.
func (s *Survey) Hidden() (hidden policy.Set) {
	if len(s.denied) == 0 {
		return policy.Set{}
	}
	if !s.CanRead("csinodes") {
		hidden = s.csiAgents()
	}
	hidesPods := func(namespace string) bool {
		if namespace == config.AnyNamespace {
			return len(s.denied["pods"]) > 0
		}
		return s.podsWanted.Has(namespace) && !s.CanReadIn("pods", namespace)
	}
	hidesDaemonSets := func(namespace string) bool {
		return !s.CanReadIn("daemonsets", namespace) || (namespace == config.AnyNamespace && !s.CanRead("daemonsets")) || hidesPods(namespace)
	}
	for i, found := range s.foundIn {
		agent := &s.Policy.Agents[i]
		namespaces := agent.Namespaces()
		if agent.Detected && len(found) > 0 {
			// A preset looks in several namespaces, but only those where it is installed matter.
			namespaces = found
		}
		if slices.ContainsFunc(namespaces, hidesDaemonSets) || slices.ContainsFunc(agent.PodSignals(), func(p *policy.PodSignal) bool { return hidesPods(p.Namespace) }) {
			hidden.Add(i)
		}
	}
	return hidden
}

// Gaps says what could not be read, and so what is not known.
func (s *Survey) Gaps() []string {
	var gaps []string
	for _, resource := range sets.List(sets.KeySet(s.denied)) {
		gap := "you may not list " + resource
		namespaced := slices.Contains([]string{"pods", "daemonsets", "persistentvolumeclaims", "services"}, resource)
		if refused := sets.List(s.denied[resource].Clone().Delete("")); len(refused) > 0 {
			gap += " in " + Abridge(refused)
		} else if namespaced {
			gap += " across namespaces"
		}
		if namespaced && !s.CanRead(resource) && !s.CanRead("namespaces") {
			gap += " (tried only " + Abridge(sets.List(s.namespaces)) + ")"
		}
		gaps = append(gaps, gap)
	}
	if hidden := s.Hidden(); !hidden.IsEmpty() {
		gaps = append(gaps, "so nothing is known of these agents: "+strings.Join(s.Policy.Names(hidden), ", "))
	}
	return gaps
}

// Abridge joins the first few of many names.
func Abridge(names []string) string {
	const most = 4
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}

// VisibleAgents returns the installed agents that the user may see, and that have one state on a node. It needs a finished survey.
func (s *Survey) VisibleAgents() (visible policy.Set) {
	for i, summary := range s.Tracker.Summaries() {
		unreadable := func(name string) bool { return !s.CanReadIn("pods", path.Dir(name)) }
		if summary.Installed && (!s.Policy.Guesses().Has(i) || !slices.ContainsFunc(summary.DaemonSets, unreadable)) {
			visible.Add(i)
		}
	}
	return visible.Without(s.Hidden()).Without(s.Policy.OnDemand())
}

// SeesNoAgent reports whether there are agents, and the user's rights hide them all.
func (s *Survey) SeesNoAgent() bool {
	return s.VisibleAgents().IsEmpty() && !s.Hidden().Without(s.Policy.AnyDriver()).IsEmpty()
}
