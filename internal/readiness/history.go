package readiness

import (
	"slices"
	"time"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/starttime"
)

// newNodeAge is the age up to which a node's missing pod or driver is taken never to have been there. A removal leaves no timestamp.
const newNodeAge = time.Hour

// looksNeverReady reports whether the objects show that an unready agent has never been ready.
// It is used on nodes that are older than the Tracker.
func (n *nodeFacts) looksNeverReady(v Verdict, sets []*daemonSet, now time.Time) bool {
	created := n.object.CreationTimestamp.Time
	isNew := now.Sub(created) < newNodeAge
	if v.Since.Sub(created) > starttime.LikelyFirstPod {
		return false
	}
	wasReady := func(pod daemonPod) bool { return starttime.MayHaveBeenReady(pod.object) }
	neverReady := func(ds *daemonSet) bool {
		d := n.daemons[ds.id]
		return n.shouldRun(ds) && ((d == nil && isNew) || (d != nil && !slices.ContainsFunc(d.pods, wasReady)))
	}
	return (v.Cause == DriverNotRegistered && isNew) || slices.ContainsFunc(sets, neverReady)
}

// looksFailedAfterStartup reports whether the objects prove that each of these DaemonSets has been ready since the node's boot, and that
// one has failed since. It is used on nodes that are older than the Tracker.
func (n *nodeFacts) looksFailedAfterStartup(sets []*daemonSet) bool {
	wasReady := func(pod daemonPod) bool { return starttime.FailedWhileRunning(pod.object, n.object) }
	failed := false
	for _, ds := range sets {
		if d := n.daemons[ds.id]; n.shouldRun(ds) && !d.isReady() {
			failed = d != nil && slices.ContainsFunc(d.pods, wasReady)
			if !failed {
				break
			}
		}
	}
	return failed
}

// restsOnEarlierBoot reports whether an agent counts as ready only by a value from before the reboot, whose doubtPeriod has ended.
// Such a value opens the node, but does not prove that the agent has started.
func (n *nodeFacts) restsOnEarlierBoot(agent *policy.Agent, sets []*daemonSet) bool {
	isStale := func(d *daemon) bool {
		return d != nil && !slices.ContainsFunc(d.pods, func(pod daemonPod) bool { return kube.IsServing(pod.object) && n.doubtedUntil(pod).IsZero() })
	}
	when := agent.ReadyWhen
	return slices.ContainsFunc(sets, func(ds *daemonSet) bool { return isStale(n.daemons[ds.id]) && n.shouldRun(ds) }) ||
		slices.ContainsFunc(agent.PodSignals(), func(selector *policy.PodSignal) bool { return isStale(n.signalPods[selector]) }) ||
		(len(sets) == 0 && n.drivers[agent.CSIDriver].isStale()) ||
		(when != nil && (n.expressions[when.Expression].isStale() ||
			slices.ContainsFunc(when.Conditions, func(wanted config.NodeCondition) bool { return n.conditions[wanted].isStale() })))
}
