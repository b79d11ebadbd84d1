package waiting

import (
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/room/fit"
	"github.com/daemongate/daemongate/internal/scheduler/report"
)

// rivals describes the pods in the scheduler's queue, as read at the start of a step.
type rivals struct {
	// busy says that pods are lined up for a cycle.
	busy bool
	// priority is the highest among the pods that are lined up or in a cycle.
	priority int32
}

func (b *Board) reviewSoon(node string) {
	if len(b.onNode[node]) > 0 {
		b.reviews.Set(node, time.Now())
		b.bell.Ring()
	}
}

// review ends or releases the holds on one node, according to the newest objects.
func (b *Board) review(name string, queue rivals) {
	for _, e := range b.onNode[name].UnsortedList() {
		if e.phase == binding && fit.InGang(e.pod) {
			b.recall(e)
		}
	}

	// 1. End the holds that cannot go on.
	node, open := b.caches.Node(name), sets.New[*entry]()
	for _, e := range b.heldOn(name) {
		if b.checkHold(e, node) {
			open.Insert(e)
		}
	}
	holds := b.heldOn(name)
	if len(holds) > 0 {
		// Like an informer's resync, this bounds the wait if a change goes unannounced.
		b.reviews.Set(name, time.Now().Add(reviewInterval))
	}
	if len(open) == 0 && !slices.ContainsFunc(holds, func(e *entry) bool {
		return len(e.profile.Tracker.Awaited(node, e.class.needs))+e.profile.Tracker.KeptPods(name) > 0
	}) {
		return
	}

	// 2. End those that have lost their room. Other schedulers cannot see a hold.
	room, stillWaiting := b.roomWithNeighbours(node, nil), sync.OnceValue(func() []*class { return b.warmingFor(node) })
	for _, e := range holds {
		if !e.profile.Admits(room.NodeInfo, e.pod, e.profile.Tracker.Awaited(node, e.class.needs)) || room.Repels(e.pod) ||
			(open.Has(e) && keepersAmong(stillWaiting(), e.contender()).Blockers(room.NodeInfo) != nil) {
			b.endHold(e, noRoom, "")
		} else {
			room.Add(e.pod)
		}
	}

	// 3. Release those whose agents are ready. A release is final, so the pods that outrank them get a cycle first.
	if slices.ContainsFunc(holds, func(e *entry) bool { return open.Has(e) && !e.hold.offered }) {
		b.tell(node, func(c *class) { b.offer(c, node) })
	}
	for _, e := range holds {
		switch e.hold.offered = open.Has(e); {
		case e.phase != held || !open.Has(e):
		case b.isOutranked(e, queue):
			b.releases.Set(name, time.Now().Add(queuePoll))
		default:
			b.release(e)
		}
	}
}

// retryRelease reviews a node once one of its ready holds is no longer outranked. That check is far cheaper than a review.
func (b *Board) retryRelease(name string, queue rivals) {
	open := slices.DeleteFunc(b.heldOn(name), func(e *entry) bool { return !e.hold.offered })
	if slices.ContainsFunc(open, func(e *entry) bool { return !b.isOutranked(e, queue) }) {
		b.review(name, queue)
	} else if len(open) > 0 {
		b.releases.Set(name, time.Now().Add(queuePoll))
	}
}

// isOutranked reports whether a pod that the hold gives way to has yet to have its cycle on the node.
func (b *Board) isOutranked(e *entry, queue rivals) bool {
	if queue.priority > e.rank.priority {
		return true
	}
	for c := range b.due {
		if c.ask.Priority < e.rank.priority || !c.isDueOn(e.node) || b.sitsOut(c, queue.busy) {
			continue
		}
		if first := b.firstToStart(c); first != nil && e.givesWay(first.contender()) && b.mayTry(c, e.node) {
			return true
		}
	}
	// A more urgent pod whose hold has just ended will get a turn once it is back in the queue.
	for other := range b.leaving {
		if other.rank.priority > e.rank.priority {
			return true
		}
	}
	return false
}

// checkHold ends a hold that cannot go on for a reason other than room, and reports whether the pod's agents are ready.
// node is nil if it has been deleted.
func (b *Board) checkHold(e *entry, node *corev1.Node) (open bool) {
	switch how, outdated := e.hold.outdatedBy(b.caches.Pending(e.pod), node); {
	case outdated:
		b.endHold(e, how, "")
	case !e.class.selects(node):
		b.endHold(e, noRoom, "")
	default:
		access, blockers := e.profile.Tracker.Judge(node, e.class.needs, b.caches)
		switch access {
		case readiness.LastResort:
			b.endHold(e, failedOpen, report.Describe(blockers))
		case readiness.Closed:
			b.endHold(e, nodeStuck, report.Describe(blockers))
		}
		return access == readiness.Open
	}
	return false
}

func (b *Board) release(e *entry) {
	b.noteEnd(e, released, "")
	b.setPhase(e, binding, e.node)
	b.signal(e, func(pod kube.WaitingPod) { pod.Allow(config.PluginName) })
}

// recall rejects a gang's member that waits in another plugin's Permit while its
// node closes. PreBind would be too late: the other members are bound by then.
func (b *Board) recall(e *entry) {
	access, blockers, fault := e.profile.CheckFresh(e.pod, e.node)
	if pod := b.scheduler.WaitingPod(e.pod.UID); pod != nil && len(pod.GetPendingPlugins()) > 0 && fault == nil && access < readiness.LastResort {
		b.refuse(e.profile, e.pod, report.Describe(blockers))
		pod.Reject(config.PluginName, strings.Join(report.Reasons(blockers), ", "))
	}
}

// roomWithNeighbours is roomOn with the anti-affinity of the pods on other nodes.
func (b *Board) roomWithNeighbours(node *corev1.Node, except *entry) *fit.Room {
	room := b.roomOn(node, except)
	for _, pod := range b.caches.RepellingBeyondNode() {
		if on := b.caches.Node(pod.Spec.NodeName); on != nil {
			room.AddNeighbour(pod, on)
		}
	}
	return room
}
