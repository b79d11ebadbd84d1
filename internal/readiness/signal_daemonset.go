package readiness

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/daemongate/daemongate/internal/deadline"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/starttime"
)

// judgeDaemonSets returns one verdict for an agent's DaemonSets on a node.
// If several are unready it blames the CNI, which the others may wait for, or else the one that has been unready for longest.
func judgeDaemonSets(sets []*daemonSet, n *nodeFacts) Verdict {
	v := Verdict{State: Ready}
	var cni *Verdict
	for _, ds := range sets {
		if !n.shouldRun(ds) {
			continue
		}
		v.Runs = true
		d := n.daemons[ds.id]
		if d.isReady() {
			if v.State == Ready {
				v.Since = latest(v.Since, d.readySince)
			}
			continue
		}
		unready := unreadyDaemon(ds, d, n.object)
		if v.State == Ready || unready.Since.Before(v.Since) {
			v = unready
		}
		if ds.isCNI && cni == nil {
			cni = new(unready)
		}
	}
	if cni != nil {
		v.Cause, v.DaemonSet, v.Pod = cni.Cause, cni.DaemonSet, cni.Pod
	}
	return v
}

// missingPart returns a part of the agent that has no DaemonSet meant for the node, and one of that part's DaemonSets, or nil if none is missing.
func missingPart(agent *policy.Agent, sets []*daemonSet, n *nodeFacts) (ds *daemonSet, part string) {
	for _, ds := range sets {
		part := agent.PartOf(ds.object)
		runs := func(other *daemonSet) bool { return agent.PartOf(other.object) == part && n.shouldRun(other) }
		if part != "" && !slices.ContainsFunc(sets, runs) {
			return ds, part
		}
	}
	return nil, ""
}

// standInAfter is how long a part's DaemonSet may take to start before a ready one of the same part stands in for it.
const standInAfter = time.Minute

// standIn lets a node fail open if each of the agent's unready DaemonSets has a ready one of the same part, as with two providers of the
// Secrets Store. Which of them a pod uses is not known. So pods wait while one is starting, but not once it is broken or standInAfter has passed.
func standIn(v Verdict, agent *policy.Agent, sets []*daemonSet, n *nodeFacts, now time.Time) (_ FailOpen, next time.Time) {
	if v.State != Warming || !agent.HasParts() {
		return "", next
	}
	rest := slices.DeleteFunc(slices.Clone(sets), func(ds *daemonSet) bool {
		part := agent.PartOf(ds.object)
		return part != "" && !n.daemons[ds.id].isReady() && slices.ContainsFunc(sets, func(other *daemonSet) bool {
			return agent.PartOf(other.object) == part && n.daemons[other.id].isReady()
		})
	})
	if len(rest) == len(sets) {
		return "", next
	}
	isBroken, late := v.Cause.IsFault() && v.Cause != ProbeFailing, v.Since.Add(standInAfter)
	switch without := judge(agent, rest, n, false, now); {
	case without.Cause == Settling:
		return "", without.Since.Add(agent.MinReady)
	case without.State != Ready:
		return "", next
	case !isBroken && now.Before(late):
		return "", late
	}
	return StandIn, next
}

func unreadyDaemon(ds *daemonSet, d *daemon, node *corev1.Node) Verdict {
	v := Verdict{
		State: Warming, Cause: NoPod, Runs: true, DaemonSet: ds.name,
		Since: latest(node.CreationTimestamp.Time, ds.object.CreationTimestamp.Time),
	}
	if d != nil {
		pod := d.newest()
		v.Cause, v.Pod, v.Since = podCause(pod), pod.Name, latest(v.Since, unreadySince(pod))
	}
	if ds.deleted {
		v.Cause = DaemonSetDeleted
	}
	return v
}

// newest returns the most recently created pod, preferring one that is not being deleted.
func (d *daemon) newest() *corev1.Pod {
	pod := d.pods[0].object
	for _, other := range d.pods[1:] {
		if pod.DeletionTimestamp != nil || (other.object.DeletionTimestamp == nil && pod.CreationTimestamp.Before(&other.object.CreationTimestamp)) {
			pod = other.object
		}
	}
	return pod
}

func unreadySince(pod *corev1.Pod) time.Time {
	since := latest(pod.CreationTimestamp.Time, deadline.Earliest(kube.PodReadySince(pod), starttime.CrashingSince(pod)))
	if pod.DeletionTimestamp != nil {
		grace := time.Duration(ptr.Deref(pod.DeletionGracePeriodSeconds, 0)) * time.Second
		since = latest(since, pod.DeletionTimestamp.Add(-grace))
	}
	return since
}
