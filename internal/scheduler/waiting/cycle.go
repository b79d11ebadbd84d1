package waiting

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/rejection"
	"github.com/daemongate/daemongate/internal/scheduler/report"
)

// Attempt is how one scheduling cycle goes about a pod.
type Attempt string

// An ordinary cycle looks at every node, and takes only one whose agents are ready.
const (
	Ordinary   Attempt = ""
	Offered    Attempt = "only the node whose room it was offered"
	Holding    Attempt = "only warming nodes"
	LastResort Attempt = "also nodes that fail open"
)

// Limited reports whether the cycle leaves nodes out.
func (a Attempt) Limited() bool { return a == Offered || a == Holding }

// Provisional ends the message of a failure that did not look at every node.
// The pod's next cycle waits until it is written, or it could overwrite that cycle's.
var Provisional = rejection.Retry.Mark("; all nodes are tried next")

// Plan is what the Board knows of a cycle as it begins.
type Plan struct {
	Needs   needs.Needs
	Attempt Attempt
	// Unconcerned says that no agent, hold, offer or kept room can matter to the cycle.
	Unconcerned bool
	// Offer is the node whose room is kept for the pod until this cycle ends, if any.
	Offer string
	// MayHold is false once the pod has had its share of holds, and DelayPreemption once it has waited for preemptAfter.
	MayHold, DelayPreemption bool

	class *class
}

// Selects reports whether the node's labels suit the pod and its volumes.
func (p *Plan) Selects(node *corev1.Node) bool { return p.class != nil && p.class.selects(node) }

// Begin works out the pod's needs among some agents. From then on the pod is
// woken by any change that the cycle just misses. The error is a fault in its annotations.
func (b *Board) Begin(pod *corev1.Pod, among policy.Set, roomMatters bool) (plan Plan, fault error) {
	b.locked(func() {
		pending := b.caches.Pending(pod)
		plan.Needs, fault = b.resolver.Of(cmp.Or(pending, pod), among)
		known := b.entries[pod.UID]
		plan.Unconcerned = fault == nil && plan.Needs.None() && !roomMatters && !b.Holding() && (known == nil || known.offer == "")
		if pending == nil || plan.Unconcerned {
			if known != nil {
				b.setPhase(known, gone, "")
			}
			return
		}
		e := b.enter(pending)
		plan.Offer = e.offer
		// Where a replica has just failed, this one most likely would too.
		if fault == nil && !b.declined[e.offer].Has(e.class) {
			plan.Attempt = e.next
		}
		plan.MayHold = e.holdsLeft > 0
		plan.DelayPreemption = b.policy.PreemptAfter > 0 && (e.preemptAt.IsZero() || time.Now().Before(e.preemptAt))
		e.next, e.hold = Ordinary, nil
		b.setPhase(e, parked, "")
		b.setNeeds(e, among, plan.Needs, fault)
		plan.class = e.class
		if roomMatters {
			b.keptOut.Insert(e)
		}
	})
	return plan, fault
}

func (b *Board) setNeeds(e *entry, among policy.Set, needed needs.Needs, fault error) {
	e.among, e.fault = among, fault
	if fault != nil {
		b.leaveClass(e)
	} else {
		b.joinClass(e, needed)
	}
}

// Failure is how a cycle ended that found no node.
type Failure struct {
	Plan
	// Next, unless it is Ordinary, is tried at once.
	Next Attempt
	// Waits are the agents among the reasons.
	Waits []report.Wait
	// Deferred says that the pod would have preempted but for preemptAfter.
	Deferred bool
	// KeptRoom says that room kept for a DaemonSet is among the reasons.
	KeptRoom bool
	// NodeBehindHolds would take the pod now, but for holds that give way to it.
	NodeBehindHolds string
}

// Park leaves a pod in the queue, until there is room for it or a reason to look again.
func (b *Board) Park(pod *corev1.Pod, f Failure) {
	b.with(pod, func(e *entry) {
		if f.Offer != "" {
			b.setOffer(e, "")
		}
		if f.Attempt == Offered {
			b.declined.add(f.Offer, e.class)
		}
		if f.Attempt == Holding || f.Offer != "" {
			e.holdsLeft--
		}
		if f.Attempt.Limited() {
			b.log(e, "Parked pod", f.Offer, "it did not fit, looking at "+string(f.Attempt)+Provisional)
			b.setPhase(e, returning, "")
			return
		}
		b.log(e, "Parked pod", "", "no ready node fits; next: "+string(cmp.Or(f.Next, "a node that changes for it")))
		e.waits, e.deferring = f.Waits, f.Deferred
		if e.fault != nil {
			e.waits = append(e.waits, report.BadAnnotation)
		}
		if f.KeptRoom {
			e.waits = append(e.waits, report.KeptRoom)
		} else {
			b.keptOut.Delete(e)
		}
		if f.Deferred && e.preemptAt.IsZero() {
			e.preemptAt = time.Now().Add(b.policy.PreemptAfter)
		}
		b.setTimer(e)
		if f.NodeBehindHolds != "" {
			b.markStale(e)
			b.roomChanged(f.NodeBehindHolds)
		} else if f.Next != Ordinary && e.offer == "" {
			e.next = f.Next
			b.activate(e)
		}
	})
}

// Forget stops tracking the pod. Queueing hints will retry it.
func (b *Board) Forget(pod *corev1.Pod) { b.with(pod, func(e *entry) { b.setPhase(e, gone, "") }) }

// Reserve counts the pod on its node until its binding is seen.
func (b *Board) Reserve(pod *corev1.Pod, node string) {
	b.locked(func() {
		if pending := b.caches.Pending(pod); pending != nil {
			b.setPhase(b.enter(pending), binding, node)
		}
	})
}

// Refuse is for a pod that Permit is about to reject. It is tried again.
func (b *Board) Refuse(pod *corev1.Pod, why string) { b.with(pod, func(e *entry) { b.refuse(e, why) }) }

func (b *Board) refuse(e *entry, why string) {
	b.log(e, "Refused pod", e.node, why)
	b.setPhase(e, leaving, e.node)
	b.activate(e)
}

// Unreserve reports whether the pod had been held.
func (b *Board) Unreserve(pod *corev1.Pod) (wasHeld bool) {
	b.with(pod, func(e *entry) {
		wasHeld = e.hold != nil
		pending := b.caches.Pending(pod) != nil
		if e.phase == held && pending {
			b.noteEnd(e, preempted, "")
		} else if e.phase == held {
			b.noteEnd(e, podGone, "")
		}
		if wasHeld {
			e.hold.signal = nil
		}
		if pending && (wasHeld || e.phase == leaving) {
			b.setPhase(e, leaving, e.node)
			return
		}
		b.roomChanged(e.node)
		b.setPhase(e, gone, "")
	})
	return wasHeld
}

// MayEnqueue is asked, under the queue's lock, before a pod goes to the active or the back-off queue.
//
// Up to Kubernetes 1.37.3 the queue takes back a pod that was rejected in Permit before it notes
// that the pod's cycle is over, and discards it for good if it is popped in between. So a leaving
// pod is refused here. Waking it later takes the queue's lock, and so comes after both steps.
func (b *Board) MayEnqueue(pod *corev1.Pod) bool {
	may := true
	b.with(pod, func(e *entry) {
		if e.phase == leaving {
			// The queue does not wake the Board's pods for this room; see upstream.EndedHolds.
			node := b.caches.node(e.node)
			b.markConcerned(node, func(c *class) bool { return b.canUse(c, node) })
			b.roomChanged(e.node)
			b.setPhase(e, returning, "")
		}
		may = e.phase != returning
	})
	return may
}
