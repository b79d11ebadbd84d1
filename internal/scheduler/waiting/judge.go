package waiting

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/room"
	"github.com/daemongate/daemongate/internal/room/fit"
)

// CheckFresh returns the pod's access to a node, and the agents that block it there. It reads the newest
// objects, whatever the cycle saw or skipped. The error is a fault in the pod's annotations.
func (p *Profile) CheckFresh(pod *corev1.Pod, nodeName string) (readiness.Access, []readiness.Verdict, error) {
	return p.judge(p.Resolver, pod, nodeName, p.Policy.All())
}

// CheckCached is a cheaper CheckFresh, which can miss a failure that the tracker has yet to hear of. No bind may rest on it.
func (p *Profile) CheckCached(pod *corev1.Pod, nodeName string) (readiness.Access, []readiness.Verdict, error) {
	return p.judge(p.Resolver, pod, nodeName, policy.Set{})
}

// Audit returns the agents that would block the pod on the node, but are in Audit mode and so keep no pod waiting.
func (p *Profile) Audit(pod *corev1.Pod, nodeName string) ([]readiness.Verdict, error) {
	if !p.Policy.AuditAnnotations && p.Policy.Enforced() == p.Policy.All() {
		return nil, nil
	}
	everything := *p.Resolver
	everything.EnforcedOnly = false
	_, blockers, fault := p.judge(&everything, pod, nodeName, p.Policy.All())
	return slices.DeleteFunc(blockers, func(v readiness.Verdict) bool { return p.Policy.Enforces(v.Agent) }), fault
}

func (p *Profile) judge(resolver *needs.Resolver, pod *corev1.Pod, nodeName string, lookUp policy.Set) (readiness.Access, []readiness.Verdict, error) {
	node := p.Caches.Node(nodeName)
	if node == nil {
		node = &corev1.Node{}
	}
	pod = cmp.Or(p.Caches.Pending(pod), pod)
	needed, fault := resolver.Of(pod, p.Tracker.PossiblyUnreadyAgents(node, resolver.MayNeed(pod, lookUp), p.Caches))
	if fault != nil {
		return readiness.Closed, nil, fault
	}
	access, blockers := p.Tracker.Judge(node, needed, p.Caches)
	return access, blockers, nil
}

// Admits reports whether the pod fits on the node beside the awaited DaemonSet pods, and beside the room that is reserved for DaemonSets.
func (p *Profile) Admits(info fwk.NodeInfo, pod *corev1.Pod, awaited []*corev1.Pod) bool {
	trial := fit.WithAwaited(info, pod, awaited)
	return fit.Admits(trial, pod) && len(p.Tracker.CrowdedOut(trial, pod, func() room.Demand { return room.DemandOf(pod) })) == 0
}

// Skipped returns the agents that would close the node to the pod if it had no skip annotation.
func (p *Profile) Skipped(pod *corev1.Pod, nodeName string) []readiness.Verdict {
	if pod.Annotations[needs.SkipAnnotation] == "" {
		return nil
	}
	plain := *pod
	plain.Annotations = maps.Clone(pod.Annotations)
	delete(plain.Annotations, needs.SkipAnnotation)
	waitedFor := p.BlockersOf(pod, nodeName)
	return slices.DeleteFunc(p.BlockersOf(&plain, nodeName), func(v readiness.Verdict) bool { return slices.Contains(waitedFor, v) })
}

// BlockersOf returns what closes the node to this very version of a pod, which need not be ours. It is for reports, not decisions.
func (p *Profile) BlockersOf(pod *corev1.Pod, nodeName string) []readiness.Verdict {
	node := p.Caches.Node(nodeName)
	if node == nil {
		return nil
	}
	needed, _ := p.Resolver.Of(pod, p.Tracker.ClosedBy(node).Union(p.Policy.OnDemand()).Intersect(p.Tracker.Installed()))
	return slices.DeleteFunc(p.Tracker.Blockers(node, needed), func(v readiness.Verdict) bool { return v.Cause == readiness.NodeUnknown })
}
