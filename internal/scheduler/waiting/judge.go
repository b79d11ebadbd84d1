package waiting

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/readiness"
)

// CheckFresh says what a node offers a pod. It starts from the newest objects,
// whatever the cycle saw or skipped. The error is a fault in the pod's annotations.
func (b *Board) CheckFresh(pod *corev1.Pod, nodeName string) (readiness.Access, []readiness.Verdict, error) {
	return b.judge(b.resolver, pod, nodeName, b.policy.All())
}

// CheckCached is a cheaper CheckFresh, which can miss a failure that the tracker has yet to hear of. No bind may rest on it.
func (b *Board) CheckCached(pod *corev1.Pod, nodeName string) (readiness.Access, []readiness.Verdict, error) {
	return b.judge(b.resolver, pod, nodeName, policy.Set{})
}

// Audit is CheckFresh for what is in Audit mode, and so keeps no pod waiting.
func (b *Board) Audit(pod *corev1.Pod, nodeName string) ([]readiness.Verdict, error) {
	if !b.policy.AuditAnnotations && b.policy.Enforced() == b.policy.All() {
		return nil, nil
	}
	everything := *b.resolver
	everything.EnforcedOnly = false
	_, blockers, fault := b.judge(&everything, pod, nodeName, b.policy.All())
	return slices.DeleteFunc(blockers, func(v readiness.Verdict) bool { return b.policy.Enforces(v.Agent) }), fault
}

func (b *Board) judge(resolver *needs.Resolver, pod *corev1.Pod, nodeName string, lookUp policy.Set) (readiness.Access, []readiness.Verdict, error) {
	node := b.caches.node(nodeName)
	if node == nil {
		node = &corev1.Node{}
	}
	pod = cmp.Or(b.caches.Pending(pod), pod)
	needed, fault := resolver.Of(pod, b.tracker.PossiblyUnreadyAgents(node, resolver.MayNeed(pod, lookUp), b.caches))
	if fault != nil {
		return readiness.Closed, nil, fault
	}
	access, blockers := b.tracker.Judge(node, needed, b.caches)
	return access, blockers, nil
}
