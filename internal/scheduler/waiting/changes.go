package waiting

import (
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/room/fit"
)

// tell applies change to the classes that select the node, or to all classes if node is nil.
// It also saves change for the pod of the running cycle, which may have no class until it is parked.
func (b *Board) tell(node *corev1.Node, change func(*class)) {
	for _, c := range b.classesFor(node) {
		change(c)
	}
	b.tellCycle(change)
}

func (b *Board) tellCycle(change func(*class)) {
	if b.cycle.pod != "" && time.Since(b.cycle.began) < longestCycle {
		b.cycle.missed = append(b.cycle.missed, change)
	}
}

// offer makes a node due for a class that could use it, to start there or to be held.
func (b *Board) offer(c *class, node *corev1.Node) {
	switch access := c.access(node); {
	case access >= readiness.LastResort:
		b.markDue(c, node.Name)
	case access == readiness.Holdable && b.firstToHold(c) != nil:
		b.markHoldDue(c)
	}
}

// AgentsChanged retries the classes that a Tracker's change concerns, and reviews the node's holds. Queueing hints
// cannot do this: a timeout is no cluster event, and the queue's handlers may run before the Tracker's.
func (b *Board) AgentsChanged(p *Profile, change readiness.Change) {
	b.locked(func() {
		node := b.caches.Node(change.Node)
		b.epoch++
		b.reviewSoon(change.Node)
		if change.KeptRoom() || !change.Improved.Union(change.Worsened).IsEmpty() || node == nil {
			b.retryKeptOut()
		}
		b.tell(node, func(c *class) {
			switch {
			case c.profile != p:
			case change.Concerns(c.needs) && (node == nil || c.selects(node)):
				b.markStale(c)
				b.offer(c, node)
				if c.counts != nil && !change.Worsened.IsEmpty() {
					// A spread that honours taints no longer counts the node.
					b.markDue(c, anyNode)
				}
			case !change.PodOnly():
				b.offer(c, node)
			}
		})
	})
}

// NodeChanged retries the classes that could use a new or changed node. The scheduler's cache must already show the change.
func (b *Board) NodeChanged(node string) {
	b.locked(func() {
		b.epoch++
		b.roomChanged(node)
		if object := b.caches.Node(node); object != nil {
			b.tell(object, func(c *class) {
				// The message may blame a taint or a label, where now an agent is in the way.
				if c.selects(object) && c.ask.Tolerates(object) && c.access(object) < readiness.LastResort {
					b.markStale(c)
				}
			})
		}
		if b.Holding() {
			b.newNodes.Set(node, time.Now().Add(rebalanceAfter))
			b.bell.Ring()
		}
	})
}

// NodeDeleted marks as stale the messages that may blame the node's agents. A cycle can still see a node that the Tracker has dropped.
func (b *Board) NodeDeleted(node *corev1.Node) {
	b.locked(func() {
		b.epoch++
		b.tell(node, func(c *class) {
			if len(c.waits) > 0 && c.selects(node) {
				b.markStale(c)
			}
		})
		// The running cycle's pod has no reasons on the Board yet.
		b.tellCycle(b.markStale)
	})
}

// RoomChanged reviews a node's holds and retries the classes that could use it, after room may have come free there.
func (b *Board) RoomChanged(node string) { b.locked(func() { b.roomChanged(node) }) }

// roomChanged is RoomChanged with the lock held. It skips the classes that take no turns: queueing hints retry those.
func (b *Board) roomChanged(name string) {
	b.reviewSoon(name)
	delete(b.rooms, name)
	if node := b.caches.Node(name); node != nil {
		b.tell(node, func(c *class) {
			if c.takesTurns {
				b.offer(c, node)
			}
		})
	}
}

// PodBound retries the classes whose affinity or spread counts the pod. The scheduler's cache must already show the pod as bound.
func (b *Board) PodBound(pod *corev1.Pod) {
	b.locked(func() {
		b.tellCounting(pod, func(c *class) {
			if c.counted[pod.UID] != pod.Spec.NodeName {
				b.markDue(c, anyNode)
			}
			delete(c.counted, pod.UID)
		})
	})
}

// podPlaced is PodBound for a pod that our own cycle has just put on a node. The next cycle counts it already.
func (b *Board) podPlaced(pod *corev1.Pod, name string) {
	b.tellCounting(pod, func(c *class) {
		c.counted[pod.UID] = name
		b.markDue(c, anyNode)
	})
	// Skip this node in the class's next turn, if anti-affinity keeps a second such pod off it.
	if c, node := b.turn.class, b.caches.Node(name); b.turn.begun && c != nil && c.onlyRepels && node != nil {
		room := fit.NewRoom(node, b.caches.NamespaceLabels)
		if room.Add(pod); room.Repels(pod) {
			c.due.Delete(name)
		}
	}
}

// tellCounting applies a change to the classes that the pod could let in, by their affinity or spread.
func (b *Board) tellCounting(pod *corev1.Pod, change func(*class)) {
	ifCounting := func(c *class) {
		if c.takesTurns && c.counts != nil && !c.onlyRepels && c.counts(pod) {
			change(c)
		}
	}
	for c := range b.counting {
		ifCounting(c)
	}
	b.tellCycle(ifCounting)
}

// FollowsBinds reports whether PodBound retries the pod after other pods' binds, so that the queue need not.
// sinceSnapshot is false if the pod had no class when its cycle began, and so missed the binds just before that.
func (b *Board) FollowsBinds(pod *corev1.Pod) (follows, sinceSnapshot bool) {
	b.with(pod, func(e *entry) {
		follows, sinceSnapshot = e.class != nil && e.class.takesTurns && e.class.counts != nil, b.cycle.hadClass
	})
	return follows, sinceSnapshot
}

// Hears reports whether the queue should run its hints for the pod on an event. In a class that takes turns, only the first
// parked pod hears events. If the class is local, even that pod skips the events that the Board is told of directly.
func (b *Board) Hears(pod *corev1.Pod, boardIsTold bool) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	e := b.entries[pod.UID]
	if e == nil || e.phase != parked || e.class == nil || !e.class.takesTurns {
		return true
	}
	return (!boardIsTold || !e.class.local) && e.class.parked[0] == e
}

// PodLeft stops tracking a pod that is seen bound or being deleted, and ends its hold.
func (b *Board) PodLeft(pod *corev1.Pod) {
	b.locked(func() {
		e := b.entries[pod.UID]
		if pod.Spec.NodeName != "" && (e == nil || e.node != pod.Spec.NodeName) {
			b.noteMove(pod)
		}
		if e == nil {
			return
		}
		b.endHold(e, podGone, "")
		if e.phase == leaving || (e.hold != nil && e.hold.signal != nil) {
			// The entry stays until the scheduler has taken the pod out of Permit.
			return
		}
		if e.node != "" && e.node != pod.Spec.NodeName {
			b.roomChanged(e.node)
		}
		b.forget(e)
	})
}

// BoundPodLeft calls RoomChanged for each node that a deleted pod's anti-affinity covered. Held pods get no such event from the queue.
func (b *Board) BoundPodLeft(pod *corev1.Pod) {
	if on := b.caches.Node(pod.Spec.NodeName); on != nil && b.Holding() && fit.RepelsBeyondNode(pod) {
		nodes, _ := b.caches.Nodes.List(labels.Everything())
		for _, node := range nodes {
			if fit.Reaches(pod, on, node) {
				b.RoomChanged(node.Name)
			}
		}
	}
}

// PodChanged reclassifies a pending pod whose spec or needs may have changed, and retries it or ends its hold if necessary.
func (b *Board) PodChanged(pod *corev1.Pod) {
	b.with(pod, func(e *entry) {
		if b.caches.Pending(pod) == nil || (e.phase != parked && e.phase != held) {
			return
		}
		before, old, fault := e.class, e.pod, e.fault
		var needed needs.Needs
		if before != nil {
			needed = before.needs
		}
		b.classify(e)
		switch {
		case e.phase == held && (e.class == nil || e.hasLost(needed, fault)):
			b.endHold(e, podChanged, "")
		case e.phase == held:
			b.reviewSoon(e.node)
		case e.hasLost(needed, fault) || e.pod.Generation != old.Generation || !maps.Equal(e.pod.Labels, old.Labels):
			b.wakeForFullCycle(e, "it or its needs have changed")
		case e.class != nil && e.class != before && before != nil:
			// The new class has missed the events and due nodes of the old one, so try every node.
			e.class.waits = before.waits
			b.markStale(e.class)
			b.markDue(e.class, anyNode)
		}
	})
}

// PodsChanged calls PodChanged for each pod in the namespace whose needs have changed. The namespace may be NamespaceAll.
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
		if b.NeedsChanged(pod) {
			b.PodChanged(pod)
		}
	}
}

// NeedsChanged reports whether the pod's needs may differ from those that it waits with.
func (b *Board) NeedsChanged(pod *corev1.Pod) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	e := b.entries[pod.UID]
	if e == nil || e.class == nil {
		return true
	}
	needed, fault := e.profile.needsOf(e.pod)
	return fault != nil || !needed.Equal(e.class.needs)
}

// DaemonSetsChanged retries the pods that may be affected when a DaemonSet is created, deleted or given a new spec.
func (b *Board) DaemonSetsChanged() {
	b.PodsChanged(corev1.NamespaceAll)
	b.locked(func() {
		b.epoch++
		b.tell(nil, func(c *class) {
			// The tracker announces nothing of a DaemonSet that only an annotation names.
			if c.needs.BeyondAgents() {
				b.markStale(c)
				b.markDue(c, anyNode)
			}
		})
	})
}

// CouldUse reports whether a parked pod's labels, tolerations and agents allow it on the node.
func (b *Board) CouldUse(pod *corev1.Pod, node *corev1.Node) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	e := b.entries[pod.UID]
	return e == nil || (e.class != nil && e.class.access(node) >= readiness.LastResort)
}
