package needs

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/daemongate/daemongate/internal/config/presets"
	"github.com/daemongate/daemongate/internal/policy"
)

const (
	ruleBootstrap = "agents may depend on this pod (" + BootstrapAnnotation + ")"
	ruleNetwork   = "it is the CNI, in an agent that this pod does not wait for as a whole"
)

// startsAhead reports whether the pod must not wait for an agent, because that agent may depend on it.
func (s *subject) startsAhead(agent int) bool {
	if !s.ownerAgents.IsEmpty() && agent >= s.ownerAgents.First() {
		// The pod starts ahead of its own agent. The start-up order already keeps it from waiting for the later ones.
		return agent == s.ownerAgents.First()
	}
	return (s.requests.bootstrap && !s.Policy.Agents[agent].OptIn()) || s.mayMountFor(agent)
}

// network returns the CNI DaemonSets that the pod must wait for, though it does not wait for their agents as a whole.
// No CNI depends on the pod network, so this makes no cycle.
func (s *subject) network(among policy.Set) (names []types.NamespacedName) {
	var ahead policy.Set
	// Detection puts a CNI that has no preset late in the start-up order, after agents whose pods need it.
	var later policy.Set
	if s.Policy.Detected && !s.ownerAgents.IsEmpty() {
		later = among.Without(s.requests.skipped).Without(policy.Before(s.ownerAgents.First()))
	}
	for agent := range among.Without(s.requests.skipped).Each() {
		if s.startsAhead(agent) {
			ahead.Add(agent)
		}
	}
	if ahead.Union(later).IsEmpty() || s.pod.Spec.HostNetwork || (s.owner != nil && policy.IsCNI(s.owner)) {
		return nil
	}
	all, _ := s.DaemonSets.List(labels.Everything())
	for _, ds := range all {
		name := nameOf(ds)
		if !policy.IsCNI(ds) || !s.believes(ds) || slices.Contains(s.requests.daemonSets, name) {
			continue
		}
		if agents := s.Policy.Matching(ds); !agents.IsEmpty() && (ahead.Has(agents.First()) || (later.Has(agents.First()) && !hasPresetsPlace(ds, &s.Policy.Agents[agents.First()]))) {
			names = append(names, name)
		}
	}
	slices.SortFunc(names, func(a, b types.NamespacedName) int { return cmp.Compare(a.String(), b.String()) })
	return names
}

// hasPresetsPlace reports whether the agent is the DaemonSet's own preset, which fixes its place in the start-up order.
// It is false for the preset of the DaemonSets that declare themselves agents.
func hasPresetsPlace(ds *appsv1.DaemonSet, agent *policy.Agent) bool {
	preset := policy.PresetOf(ds)
	return preset != nil && preset.Name == agent.Name && preset.Name != presets.Declared
}
