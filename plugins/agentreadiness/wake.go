package agentreadiness

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	schedutil "k8s.io/kubernetes/pkg/scheduler/util"

	"github.com/daemongate/daemongate/pkg/needs"
	"github.com/daemongate/daemongate/pkg/policy"
	"github.com/daemongate/daemongate/pkg/readiness"
)

// maxNodesToMatch is where waking every pod gets cheaper than asking which could use a node.
const maxNodesToMatch = 100

// activate sends pods through the scheduler again. For a pod that is in a
// cycle now, the queue remembers it until that cycle has failed.
func (p *plugin) activate(pods ...*corev1.Pod) {
	if len(pods) == 0 {
		return
	}
	byUID := make(map[string]*corev1.Pod, len(pods))
	for _, pod := range pods {
		byUID[string(pod.UID)] = pod
	}
	p.handle.Activate(p.logger, byUID)
}

// wakeAndMove returns when it is next due.
func (p *plugin) wakeAndMove() time.Time {
	p.wakeWaitingPods()
	p.moveHeldPods()
	p.ledger.mu.Lock()
	defer p.ledger.mu.Unlock()
	return p.ledger.moveDue
}

// wakeWaitingPods wakes the pods that a node now offers more to. The queue
// cannot: time passing is no event, and its handlers may run before the tracker's.
func (p *plugin) wakeWaitingPods() {
	improved, waiting := p.ledger.takeImproved()
	var pods []*corev1.Pod
	for i := range waiting {
		// A node that opens also allows preemption on it, whichever plugin rejected it.
		if e := &waiting[i]; (e.blocked || p.cluster.mayPreempt(e.pod)) && p.gains(e, improved) {
			pods = append(pods, e.pod)
		}
	}
	p.activate(pods...)
}

// takeImproved returns copies of the waiting pods' entries, but for those whose next cycle is on its way.
func (l *ledger) takeImproved() (improved map[string]policy.Set, waiting []entry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.improved) == 0 {
		return nil, nil
	}
	improved, l.improved = l.improved, map[string]policy.Set{}
	for e := range l.waiting {
		if e.token == noToken && !e.needs.None() {
			waiting = append(waiting, *e)
		}
	}
	return improved, waiting
}

func (p *plugin) gains(e *entry, improved map[string]policy.Set) bool {
	for name, agents := range improved {
		if agents&e.needs.Agents == 0 && len(e.needs.DaemonSets) == 0 {
			continue
		}
		if node := p.cluster.node(name); node != nil && (len(improved) > maxNodesToMatch || p.couldUse(e.pod, e.needs, node)) {
			return true
		}
	}
	return false
}

// couldUse leaves room to the scheduler: a pod that is not tried on a full node
// is not told by NodeResourcesFit when it empties.
func (p *plugin) couldUse(pod *corev1.Pod, needed needs.Needs, node *corev1.Node) bool {
	access := p.tracker.Access(node, needed)
	if access == readiness.Closed || (access == readiness.Holdable && (p.policy.HoldTimeout == 0 || !p.cluster.canBeHeld(pod))) {
		return false
	}
	matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
	return matches
}

// revisit is for a change that can alter the needs of the pods that concerned picks.
func (p *plugin) revisit(concerned func(*corev1.Pod) bool) {
	l := p.ledger
	var waiting []*corev1.Pod
	held := map[*hold]entry{}
	l.mu.Lock()
	for _, e := range l.entries {
		switch {
		case !concerned(e.pod):
		case e.hold != nil:
			held[e.hold] = *e
		case e.node == "" && e.blocked:
			waiting = append(waiting, e.pod)
		}
	}
	l.mu.Unlock()

	p.activate(waiting...)
	for h, e := range held {
		needed, err := p.resolver.Of(e.pod, p.policy.All())
		l.mu.Lock()
		h.outdated = h.outdated || err != nil || !needed.Equal(e.needs)
		l.reviewAt(e.node, p.clock.Now())
		l.mu.Unlock()
	}
}

// EventsToRegister covers the changes that the tracker hears of before the
// scheduler's own cache does, or not at all.
func (p *plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	event := func(resource fwk.EventResource, actions fwk.ActionType, hint fwk.QueueingHintFn) fwk.ClusterEventWithHint {
		return fwk.ClusterEventWithHint{Event: fwk.ClusterEvent{Resource: resource, ActionType: actions}, QueueingHintFn: hint}
	}
	return []fwk.ClusterEventWithHint{
		event(fwk.Node, fwk.Add|fwk.UpdateNodeLabel|fwk.UpdateNodeTaint|fwk.UpdateNodeAllocatable, p.afterNodeChange),
		event(fwk.PersistentVolumeClaim, fwk.Add|fwk.Update, afterClaimChange),
		event(fwk.PersistentVolume, fwk.Add, afterStorageChange),
		event(fwk.StorageClass, fwk.Add|fwk.Update, afterStorageChange),
	}, nil
}

func (p *plugin) afterNodeChange(_ klog.Logger, pod *corev1.Pod, oldObject, newObject any) (fwk.QueueingHint, error) {
	_, node, err := schedutil.As[*corev1.Node](oldObject, newObject)
	if err != nil {
		return fwk.Queue, err
	}
	var needed needs.Needs
	p.ledger.with(pod.UID, func(e *entry) { needed = e.needs })
	return queueIf(p.couldUse(pod, needed, node)), nil
}

func afterClaimChange(_ klog.Logger, pod *corev1.Pod, oldObject, newObject any) (fwk.QueueingHint, error) {
	_, claim, err := schedutil.As[*corev1.PersistentVolumeClaim](oldObject, newObject)
	if err != nil {
		return fwk.Queue, err
	}
	return queueIf(claim.Namespace == pod.Namespace && hasClaim(pod, func(name string) bool { return name == claim.Name })), nil
}

func afterStorageChange(_ klog.Logger, pod *corev1.Pod, _, _ any) (fwk.QueueingHint, error) {
	return queueIf(hasClaim(pod, func(name string) bool { return name != "" })), nil
}

func hasClaim(pod *corev1.Pod, matches func(name string) bool) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return matches(needs.ClaimName(pod, &v)) })
}

func queueIf(worthIt bool) fwk.QueueingHint {
	if worthIt {
		return fwk.Queue
	}
	return fwk.QueueSkip
}
