package waiting

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/room/fit"
	"github.com/daemongate/daemongate/internal/scheduler/report"
)

// maxHolds limits a pod's holds, so that it cannot loop between filters that allow a hold and a review that ends it.
const maxHolds = 3

type hold struct {
	placement
	// offered says that the node is open to the pod, and has been offered to every other class that could use it.
	offered bool
	// signal allows or rejects the pod in Permit. It is kept for a retry until the framework lists the pod as waiting, just after Permit returns.
	signal func(kube.WaitingPod)
}

// outcome is how a hold ended: a label for the metric, and what continues "held this pod until".
// A routine end gets no event, and after a final one the pod is not held again.
type outcome struct {
	label, until   string
	routine, final bool
}

var (
	released     = outcome{label: "released", until: "its agents were ready", routine: true}
	moved        = outcome{label: "moved", until: "a ready node had room", routine: true}
	rebalanced   = outcome{label: "rebalanced", until: "there were more nodes to choose from", routine: true}
	outranked    = outcome{label: "rebalanced", until: "more urgent replicas were to choose their nodes first", routine: true}
	podGone      = outcome{label: "pod_deleted", until: "it was deleted or bound", routine: true}
	podChanged   = outcome{label: "pod_changed", until: "it or its needs changed"}
	nodeGone     = outcome{label: "node_deleted", until: "it was deleted"}
	nodeRepels   = outcome{label: "node_unschedulable", until: "it was cordoned or tainted"}
	noRoom       = outcome{label: "no_room", until: "the pod no longer fit"}
	nodeStuck    = outcome{label: "stuck", until: "it was no longer warming"}
	failedOpen   = outcome{label: "fail_open", until: "it failed open"}
	mayPreempt   = outcome{label: "preempt_after", until: "preemptAfter had passed"}
	preempted    = outcome{label: "preempted", until: "it was preempted", final: true}
	timedOut     = outcome{label: "timeout", until: "holdTimeout had passed", final: true}
	countedByPod = outcome{label: "counted", until: "another pod's affinity or spread counted it", final: true}
)

// firstToHold returns the parked pod that is next to be held, or nil. A hold writes no message, so the pod's must already name an agent.
func (b *Board) firstToHold(c *class) *entry {
	for _, e := range c.parked {
		if e.mayHold && e.holdsLeft > 0 {
			return e
		}
	}
	return nil
}

// WouldSway reports whether the pod's hold could change where a waiting pod goes. No decision may rest on a pod that could yet go elsewhere.
func (b *Board) WouldSway(pod *corev1.Pod) (sways bool) {
	b.locked(func() {
		for _, c := range b.classes {
			sways = sways || c.spreadsBefore(corev1helpers.PodPriority(pod)) || (c.counts != nil && c.counts(pod))
		}
	})
	return sways
}

// spreadsBefore reports whether the class is several replicas that wait for agents and have a higher priority than the given one.
// Behind a taint they would choose their nodes first. Holds of less urgent pods would crowd them onto the nodes that are left.
func (c *class) spreadsBefore(priority int32) bool {
	return c.ask.Priority > priority && len(c.parked) > 0 && len(c.waits) > 0 && (c.size > 1 || isReplicaWithClaims(c.parked[0].pod))
}

// isReplicaWithClaims reports whether the pod may have replicas although its claims put it in a class of its own, as in a StatefulSet.
func isReplicaWithClaims(pod *corev1.Pod) bool {
	return fit.HasOwnClaims(pod) && metav1.GetControllerOfNoCopy(pod) != nil
}

func (b *Board) endHoldsThatSway(c *class) {
	for _, e := range b.holds.UnsortedList() {
		if c.spreadsBefore(e.rank.priority) && c.access(e.hold.node) == readiness.Holdable {
			b.endHold(e, outranked, "")
		}
	}
}

// HoldsCountedBy returns the held pods that the pod's affinity or spread would count.
func (b *Board) HoldsCountedBy(pod *corev1.Pod) (counted []*corev1.Pod) {
	if !b.Holding() || !fit.DependsOnOtherPods(pod) {
		return nil
	}
	counts := fit.Counts(pod, b.caches.NamespaceLabels)
	b.locked(func() {
		counted = slices.Concat(slices.Collect(maps.Values(b.returned)), slices.Collect(maps.Values(b.returnedEarlier)))
		for e := range b.holds {
			counted = append(counted, e.hold.assumed)
		}
	})
	return slices.DeleteFunc(counted, func(held *corev1.Pod) bool { return !counts(held) })
}

func (b *Board) endHoldsCountedBy(c *class) {
	for _, e := range b.holds.UnsortedList() {
		if c.counts != nil && c.counts(e.hold.assumed) {
			b.endHold(e, countedByPod, "")
		}
	}
}

// Hold keeps a pod on a warming node. It fails if the pod or node has changed since the cycle's snapshot, or an annotation is invalid.
func (b *Board) Hold(assumed *corev1.Pod, node *corev1.Node, blockers []readiness.Verdict) (ok bool) {
	b.with(assumed, func(e *entry) {
		_, outdated := placement{assumed, node}.outdatedBy(b.caches.Pending(assumed), b.caches.Node(node.Name))
		if ok = e.phase == parked && e.class != nil && !outdated; !ok {
			return
		}
		e.hold = &hold{placement: placement{assumed, node}}
		e.holdsLeft--
		b.setPhase(e, held, node.Name)
		b.log(e, "Held pod", node.Name, report.Describe(blockers))
		// The node may have changed since the cycle began.
		b.reviewSoon(node.Name)
		b.endCycle()
	})
	return ok
}

// Holding reports whether a cycle's snapshot may show any held pod.
func (b *Board) Holding() bool { return b.holding.Load() }

// Holds reports whether a cycle's snapshot may show the pod as held.
func (b *Board) Holds(pod *corev1.Pod) (holds bool) {
	if b.Holding() {
		b.locked(func() {
			holds = b.holds.Has(b.entries[pod.UID]) || b.returned[pod.UID] != nil || b.returnedEarlier[pod.UID] != nil
		})
	}
	return holds
}

// Vacate ends the holds on a node.
func (b *Board) Vacate(node string) {
	b.locked(func() {
		for _, e := range b.heldOn(node) {
			b.endHold(e, noRoom, "")
		}
	})
}

// heldOn returns a node's holds by rank.
func (b *Board) heldOn(node string) []*entry {
	holds := slices.DeleteFunc(b.onNode[node].UnsortedList(), func(e *entry) bool { return e.phase != held })
	slices.SortFunc(holds, byRank)
	return holds
}

// endHold rejects a held pod in Permit, and reports why. It does nothing for a pod that is not held.
func (b *Board) endHold(e *entry, how outcome, detail string) {
	if e.phase != held {
		return
	}
	if how.final {
		e.holdsLeft = 0
	}
	why := b.noteEnd(e, how, detail)
	b.setPhase(e, leaving, e.node)
	b.signal(e, func(pod kube.WaitingPod) { pod.Reject(config.PluginName, why) })
}

func (b *Board) noteEnd(e *entry, how outcome, detail string) (why string) {
	why = "Node " + e.node + " held this pod until " + how.until
	if detail != "" {
		why += ": " + detail
	}
	b.report(e, report.Step{What: "Ended hold", Node: e.node, Why: why, Outcome: how.label, Held: time.Since(e.since), Event: !how.routine})
	return why
}

func (b *Board) signal(e *entry, signal func(kube.WaitingPod)) {
	e.hold.signal = signal
	if pod := b.scheduler.WaitingPod(e.pod.UID); pod != nil {
		signal(pod)
		e.hold.signal = nil
	}
	b.setTimer(e)
}

// returnFromHold parks a leaving pod, once the scheduler has taken it off its node and put it back in the queue.
func (b *Board) returnFromHold(e *entry) {
	if e.phase != leaving {
		return
	}
	node := e.node
	if b.returned == nil {
		b.returned = map[types.UID]*corev1.Pod{}
	}
	b.returned[e.pod.UID] = e.hold.assumed
	if b.caches.Pending(e.pod) == nil {
		b.forget(e)
	} else {
		b.setPhase(e, parked, "")
		b.classify(e)
		b.stale[e] = time.Now()
		if e.class != nil {
			b.markDue(e.class, anyNode)
			b.markHoldDue(e.class)
		}
	}
	b.roomChanged(node)
	if b.cycle.pod == "" {
		b.endCycle()
	}
}
