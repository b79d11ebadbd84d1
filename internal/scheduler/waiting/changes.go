package waiting

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/room/fit"
)

// AgentsChanged is for the tracker's announcements. The queue cannot wake pods
// for them: time passing is no event, and its handlers may run before the tracker's.
func (b *Board) AgentsChanged(change readiness.Change) {
	b.locked(func() {
		concerned := b.markConcerned(b.caches.node(change.Node), func(c *class) bool { return change.Concerns(c.needs) })
		if concerned || change.KeptRoom() || !change.PodOnly() || len(b.onNode[change.Node]) > 0 {
			b.roomChanged(change.Node)
		}
	})
}

// markConcerned marks the parked pods that a change concerns, of those that could use the node if one is given.
func (b *Board) markConcerned(node *corev1.Node, concerns func(*class) bool) (concerned bool) {
	for _, c := range b.classesFor(node) {
		if concerns(c) && (node == nil || c.selects(node)) {
			concerned = true
			b.markStale(c.members...)
		}
	}
	return concerned
}

func (b *Board) markStale(entries ...*entry) {
	for _, e := range entries {
		if _, stale := b.stale[e]; e.phase == parked && !stale {
			b.stale[e] = time.Now()
		}
	}
	b.bell.Ring()
}

// RoomChanged is for a node that may fit other pods than before.
func (b *Board) RoomChanged(node string) { b.locked(func() { b.roomChanged(node) }) }

// roomChanged has the node reviewed now, and once more for the pods that are in
// a cycle now: its snapshot, and the scheduler's cache, may not show the change.
func (b *Board) roomChanged(node string) {
	if len(b.classes) > 0 || len(b.onNode[node]) > 0 {
		b.reviewAfresh(node)
		b.secondLooks.Set(node, time.Now().Add(secondLookAfter))
	}
}

// reviewAfresh also lines up the pods that only this plugin has rejected for room, which no other has the queue wake.
func (b *Board) reviewAfresh(node string) {
	delete(b.declined, node)
	b.markStale(b.keptOut.UnsortedList()...)
	clear(b.keptOut)
	b.reviewSoon(node)
}

func (b *Board) reviewSoon(node string) {
	if node != "" {
		b.reviews.Set(node, time.Now())
		b.bell.Ring()
	}
}

// PodLeft is for a pod that is seen bound, or being deleted.
func (b *Board) PodLeft(pod *corev1.Pod) {
	b.with(pod, func(e *entry) {
		b.endHold(e, podGone, "")
		if e.hold != nil && e.hold.signal != nil {
			// Unreserve follows the signal.
			return
		}
		if e.node != "" && e.node != pod.Spec.NodeName {
			b.roomChanged(e.node)
		}
		b.setPhase(e, gone, "")
	})
}

// BoundPodLeft frees a pod's room, and the other nodes that its anti-affinity covered.
func (b *Board) BoundPodLeft(pod *corev1.Pod) {
	b.RoomChanged(pod.Spec.NodeName)
	if on := b.caches.node(pod.Spec.NodeName); on != nil && b.Holding() && fit.RepelsBeyondNode(pod) {
		nodes, _ := b.caches.Nodes.List(labels.Everything())
		for _, node := range nodes {
			if fit.Reaches(pod, on, node) {
				b.RoomChanged(node.Name)
			}
		}
	}
}

// PodChanged is for a pending pod whose spec or needs may have changed. It is tried again
// if it has lost a need, or its annotations have another fault. More needs open no node to it.
func (b *Board) PodChanged(pod *corev1.Pod) {
	b.with(pod, func(e *entry) {
		pending := b.caches.Pending(pod)
		if pending == nil || (e.phase != parked && e.phase != held) {
			return
		}
		if pending.Status.NominatedNodeName != e.pod.Status.NominatedNodeName {
			// It has preempted, and no PostFilter runs after one that succeeds.
			b.setOffer(e, "")
		}
		among := e.among
		if e.phase == held {
			among = among.Union(b.tracker.Installed())
		}
		needed, fault := b.resolver.Of(pending, among)
		retry := fmt.Sprint(fault) != fmt.Sprint(e.fault)
		if c := e.class; c != nil && (!c.needs.Agents.Without(needed.Agents).IsEmpty() || !c.needs.SameBeyondAgents(needed)) {
			retry = true
		}
		e.pod = pending
		b.setNeeds(e, among, needed, fault)
		b.reviewSoon(e.node)
		if retry && e.phase == held {
			b.endHold(e, podChanged, "")
		} else if retry {
			b.wake(e, "its needs have changed")
		}
	})
}

// PodsChanged is PodChanged for those in a namespace, or in all.
func (b *Board) PodsChanged(namespace string) {
	var pods []*corev1.Pod
	b.locked(func() {
		for _, e := range b.entries {
			if namespace == corev1.NamespaceAll || namespace == e.pod.Namespace {
				pods = append(pods, e.pod)
			}
		}
	})
	for _, pod := range pods {
		b.PodChanged(pod)
	}
}

// DaemonSetsChanged is for one that came, went or has a new spec.
func (b *Board) DaemonSetsChanged() {
	b.PodsChanged(corev1.NamespaceAll)
	// The tracker announces nothing of a DaemonSet that only an annotation names.
	b.locked(func() { b.markConcerned(nil, func(c *class) bool { return c.needs.BeyondAgents() }) })
}

// ProvisionalSeen is for a pod whose message has just come to end in Provisional.
func (b *Board) ProvisionalSeen(pod *corev1.Pod) {
	b.with(pod, func(e *entry) {
		switch {
		case e.phase != returning && e.phase != parked:
		case e.hold != nil && e.hold.ended == noRoom && e.offer == "":
			// The pod that it made way for may not have its offer yet, and a cycle now would take the room back.
			b.setPhase(e, parked, "")
			b.markStale(e)
		default:
			b.wake(e, "its last message is written")
		}
	})
}
