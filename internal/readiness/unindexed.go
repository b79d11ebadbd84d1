package readiness

import (
	"iter"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/daemongate/daemongate/internal/deadline"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
)

// unindexed judges what a pod needs beyond the configured agents. Nothing is
// remembered of these verdicts, so pods cannot make the index grow.
func (t *Tracker) unindexed(n *node, needed needs.Needs) iter.Seq[Verdict] {
	return func(yield func(Verdict) bool) {
		for _, name := range needed.DaemonSets {
			if !yield(t.judgeRequested(n, name, slices.Contains(needed.Everywhere, name), needed.Daemon)) {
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
	ds := t.daemonSets[name]
	if ds == nil {
		return Verdict{Agent: name.String(), State: Missing, DaemonSet: name.String()}
	}
	if d := n.daemons[ds.id]; d.isReady() && !n.upSince.IsZero() && ds.preset == nil {
		return Verdict{Agent: ds.name, State: Ready, Runs: true, Since: d.readySince}
	}
	agent, now := policy.Agent{Name: ds.name, StuckAfter: t.policy.StuckAfter, AllNodes: everywhere}, t.clock.Now()
	if ds.preset != nil && n.shouldRun(ds) {
		agent.MinReady, agent.CSIDriver = ds.preset.MinReady, ds.preset.CSIDriver
	}
	v, _ := age(judge(&agent, []*daemonSet{ds}, &n.nodeFacts, forDaemons, now), &agent, n.object, time.Time{}, now)
	return v
}

// nextForUnindexed returns when time alone may next open the node for needs beyond the configured agents. That must be announced.
func (t *Tracker) nextForUnindexed(n *node, now time.Time) (next time.Time) {
	if !t.policy.AnyDriver().IsEmpty() {
		next = t.nextForDrivers(n, now)
	}
	for _, ds := range t.settlingSets {
		if v := t.judgeRequested(n, types.NamespacedName{Namespace: ds.object.Namespace, Name: ds.object.Name}, false, false); v.Cause == Settling {
			next = deadline.Earliest(next, v.Since.Add(ds.preset.MinReady))
		}
	}
	return next
}
