package readiness

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/daemongate/daemongate/internal/deadline"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
)

// unindexed yields the verdicts that the node's gate does not cover: on individual and inferred DaemonSets, the runtime handler and CSI drivers.
// Nothing is stored for a single pod, so pods cannot make the index grow.
func (t *Tracker) unindexed(n *node, needed needs.Needs) iter.Seq[Verdict] {
	return func(yield func(Verdict) bool) {
		for _, name := range needed.DaemonSets {
			if !yield(t.judgeRequested(n, name, slices.Contains(needed.Everywhere, name), needed.Daemon)) {
				return
			}
		}
		for agent := range n.gate.closed.Intersect(needed.Agents).Intersect(t.policy.Guesses()).Each() {
			for ds := range t.guessesOf(agent, needed) {
				if v, isUnready := n.agents[agent].unready[ds.key()]; isUnready && !yield(v) {
					return
				}
			}
		}
		if needed.Handler != "" {
			if v, _ := t.judgeHandler(n, needed.Handler, t.clock.Now()); !yield(v) {
				return
			}
		}
		for _, driver := range needed.Drivers {
			if v, _ := t.judgeDriver(n, driver, needed.Daemon, t.clock.Now()); !yield(v) {
				return
			}
		}
	}
}

// judgeRequested judges a DaemonSet that an annotation names.
func (t *Tracker) judgeRequested(n *node, name types.NamespacedName, everywhere, forDaemons bool) Verdict {
	ds := cmp.Or(t.daemonSets[name], t.static[name])
	if ds == nil {
		return t.overridden(Verdict{Agent: name.String(), State: Missing, DaemonSet: name.String()}, n, nil, t.clock.Now())
	}
	if d := n.daemons[ds.id]; d.isReady() && !n.upSince.IsZero() && ds.preset == nil {
		return Verdict{Agent: ds.name, State: Ready, Runs: true, Since: d.readySince}
	}
	agent, named, now := policy.Agent{Name: ds.name, StuckAfter: t.policy.StuckAfter, AllNodes: everywhere}, t.named(name), t.clock.Now()
	if ds.preset != nil && slices.ContainsFunc(named, n.shouldRun) {
		agent.MinReady, agent.CSIDriver = ds.preset.MinReady, ds.preset.CSIDriver
	}
	v, _ := age(judge(&agent, named, &n.nodeFacts, forDaemons, now), &agent, n.object, time.Time{}, now)
	return t.overridden(v, n, ds, now)
}

// nextForUnindexed returns when time alone may next change a verdict on a CSI driver, a runtime handler or an individual DaemonSet.
// No event marks that moment, so the Tracker needs a deadline to announce it.
func (t *Tracker) nextForUnindexed(n *node, now time.Time) (next time.Time) {
	if !t.policy.AnyDriver().IsEmpty() {
		next = t.nextForDrivers(n, now)
	}
	if len(t.runtimeClasses) > 0 && !t.policy.Runtime().IsEmpty() {
		_, its := t.judgeHandler(n, "(one that is not listed)", now)
		next = deadline.Earliest(next, its)
	}
	for _, ds := range t.settlingSets {
		if v := t.judgeRequested(n, types.NamespacedName{Namespace: ds.object.Namespace, Name: ds.object.Name}, false, false); v.Cause == Settling {
			next = deadline.Earliest(next, v.Since.Add(ds.preset.MinReady))
		}
	}
	return next
}
