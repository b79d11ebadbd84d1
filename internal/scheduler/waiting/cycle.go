package waiting

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/room/fit"
	"github.com/daemongate/daemongate/internal/scheduler/report"
)

const (
	// messageLifetime is the age of a pod's message after which any cycle but a turn is a full one. So the queue's periodic retry renews it.
	messageLifetime = time.Minute
	// longestCycle limits how long missed changes are collected, since the Board is not told of every cycle's end.
	longestCycle = time.Minute
	// A pod that Permit refuses is tried again after firstRetry, and then after twice as long each time.
	firstRetry, lastRetry = 10 * time.Millisecond, time.Second
)

// cycle is the scheduling cycle that is running. There is one at a time.
type cycle struct {
	pod   types.UID
	began time.Time
	// missed are the changes since the cycle began, which its snapshot may lack.
	missed []func(*class)
	// roomFreed says that reserved room may have come free since the cycle began.
	roomFreed bool
	// hadClass says that the pod was parked in a class before this cycle.
	hadClass bool
	// parked is set once the cycle has left its pod on the Board. silent says that the failure must not rewrite the pod's message.
	parked, silent bool
	brief          bool
}

// Plan tells a cycle how to treat its pod.
type Plan struct {
	// Brief says that the pod has its message already. The cycle may skip the nodes that are ruled out, and then writes nothing.
	Brief bool
	// Lowest is the worst access that will do, if no ready node fits.
	Lowest readiness.Access
	// MayHold is false once the pod has used up its holds, though the cycle can have further reasons against a hold.
	// MayDefer says that preemption may wait for a warming node. It is false once preemptAfter has passed.
	MayHold, MayDefer bool
	// OthersWait says that there are pods on the Board.
	OthersWait bool
	// Epoch stays the same while no node and no agent changes.
	Epoch uint64
}

// Begin starts a cycle and returns its Plan. Changes from now on are saved, so that they still wake the pod if the cycle fails.
func (b *Board) Begin(p *Profile, pod *corev1.Pod) (plan Plan) {
	b.locked(func() {
		b.cycle = cycle{pod: pod.UID, began: time.Now()}
		b.returnedEarlier, b.returned = b.returned, nil
		b.noteHolding()
		plan = Plan{Lowest: readiness.Open, MayHold: true, MayDefer: p.Policy.PreemptAfter > 0, OthersWait: len(b.classes) > 0, Epoch: b.epoch}
		if fit.InGang(pod) {
			// A gang's cycle need not end in PostFilter.
			b.park(p, pod)
		}
		e := b.entries[pod.UID]
		if e == nil || e.phase != parked {
			return
		}
		delete(b.woken, e.class)
		b.cycle.hadClass = e.class != nil
		isTurn := b.turn.entry == e
		b.turn.begun = isTurn
		if e.lastResort {
			plan.Lowest = readiness.LastResort
		} else if isTurn && b.turn.toHold {
			plan.Lowest = readiness.Holdable
		}
		plan.Brief = e.class != nil && e.class.takesTurns && !e.owed && !e.written.IsZero() && (isTurn || time.Since(e.written) < messageLifetime)
		plan.MayHold, b.cycle.brief = e.holdsLeft > 0, plan.Brief
		plan.MayDefer = plan.MayDefer && (e.preemptAt.IsZero() || time.Now().Before(e.preemptAt))
		e.owed, e.lastResort, e.retryAt = false, false, time.Time{}
		if !plan.Brief {
			delete(b.stale, e)
		}
	})
	return plan
}

// Failure describes a cycle that found no node.
type Failure struct {
	Plan
	// Needs and Fault are the pod's needs, and the error in its annotations, as the cycle saw them.
	Needs needs.Needs
	Fault error
	// Waits are this plugin's reasons. A Brief cycle has none.
	Waits []report.Wait
	// FailsOpen and RoomToHold say that a cycle with a lower Lowest could use a node: one that fails open, or a warming one.
	FailsOpen, RoomToHold bool
	// KeptOut says that a node was rejected because its room is reserved for other pods, or taken by held ones.
	KeptOut bool
	// Claim is the warming node for which the pod has put off preempting.
	Claim string
	// BehindHolds is a node that may fit the pod once the holds that must give way to it have ended.
	BehindHolds string
	// CountsHolds says that the pod's rules counted pods which are only held.
	CountsHolds bool
}

// isDueToHolds reports whether the Board's own holds caused the failure, which then does not show that the class fits nowhere.
func (f Failure) isDueToHolds() bool { return f.CountsHolds || f.BehindHolds != "" }

// Park leaves a pod in the queue until something changes for it.
func (b *Board) Park(p *Profile, pod *corev1.Pod, f Failure) {
	b.locked(func() {
		if !f.isDueToHolds() {
			b.failTurn()
		}
		b.cycle.silent = f.Brief
		e := b.enter(p, pod)
		if e == nil {
			return
		}
		if f.Claim != "" && e.preemptAt.IsZero() {
			e.preemptAt = time.Now().Add(p.Policy.PreemptAfter)
		}
		before := e.class
		if e.claim = f.Claim; e.claim != "" && before != nil && before.size > 1 {
			// This pod has claimed a warming node and so leaves its class. The next pod may find another node.
			b.markDue(before, anyNode)
		}
		b.park(p, pod)
		b.log(e, "Parked pod", "", "no ready node fits")
		b.noteMessage(e, f)
		if e.pod.Generation != pod.Generation || e.hasLost(f.Needs, f.Fault) {
			b.wakeForFullCycle(e, "it has changed during its cycle")
		}
		if e.class != nil {
			b.followUp(e, f)
		}
	})
}

// park puts the pod on the Board as parked, and applies to its class the changes that its cycle has missed.
func (b *Board) park(p *Profile, pod *corev1.Pod) {
	e := b.enter(p, pod)
	if e == nil {
		return
	}
	if e.phase != parked {
		b.setPhase(e, parked, "")
	}
	b.classify(e)
	b.setTimer(e)
	if b.cycle.pod != pod.UID {
		return
	}
	b.cycle.parked = true
	if e.class != nil {
		for _, change := range b.cycle.missed {
			change(e.class)
		}
	}
}

// followUp acts on what a failed cycle has found.
func (b *Board) followUp(e *entry, f Failure) {
	c := e.class
	if f.KeptOut && b.cycle.roomFreed {
		b.markDue(c, anyNode)
	} else if f.KeptOut {
		b.keptOut.Insert(c)
	}
	if len(c.parked) == 1 || c.size == 2 {
		// Once is enough: while the class has parked pods, WouldSway prevents new holds of this kind.
		b.endHoldsThatSway(c)
	}
	switch {
	case f.isDueToHolds():
		b.endHoldsCountedBy(c)
		b.makeWay(e, f.BehindHolds)
		// Skip the back-off, or other pods would take the freed room.
		c.restUntil = time.Time{}
		b.markDue(c, anyNode)
	case f.FailsOpen && f.Lowest != readiness.LastResort:
		e.lastResort = true
		b.wakeForFullCycle(e, "a node fails open")
	case f.RoomToHold:
		b.markHoldDue(c)
	}
}

// hasLost reports whether the pod no longer has one of these needs, or the error in its annotations has changed.
// Added needs do not count, because they open no node to the pod.
func (e *entry) hasLost(needed needs.Needs, fault error) bool {
	if e.class == nil || fault != nil {
		return fmt.Sprint(fault) != fmt.Sprint(e.fault)
	}
	return !needed.Agents.Without(e.class.needs.Agents).IsEmpty() || !sets.New(e.class.needs.DaemonSets...).HasAll(needed.DaemonSets...) ||
		!sets.New(e.class.needs.Everywhere...).HasAll(needed.Everywhere...) || !sets.New(e.class.needs.Guesses...).HasAll(needed.Guesses...)
}

// Forget stops tracking a pod that another plugin rejected before our PreFilter ran. That plugin's queueing hints will retry it.
func (b *Board) Forget(pod *corev1.Pod) { b.with(pod, b.forget) }

func (b *Board) forget(e *entry) {
	if b.turn.entry == e {
		b.turn = turn{}
	}
	b.setPhase(e, gone, "")
	b.nextTurnSoon()
}

// Place counts a pod that has passed Permit on its node, until its binding is seen. The next turn follows at once.
func (b *Board) Place(p *Profile, pod *corev1.Pod, node string) {
	b.locked(func() {
		if e := b.enter(p, pod); e != nil {
			b.setPhase(e, binding, node)
		}
		b.podPlaced(pod, node)
		if nominated := pod.Status.NominatedNodeName; nominated != "" && nominated != node {
			b.roomChanged(nominated)
		}
		b.endCycle()
	})
}

// Refuse parks a pod that Permit is about to reject for a temporary cause, and retries it soon.
func (b *Board) Refuse(p *Profile, pod *corev1.Pod, why string) {
	b.locked(func() {
		b.failTurn()
		b.cycle.silent = kube.SchedulerMessage(pod) != ""
		b.refuse(p, pod, why)
	})
}

func (b *Board) refuse(p *Profile, pod *corev1.Pod, why string) {
	if e := b.enter(p, pod); e != nil {
		delay := lastRetry
		// Without a Known profile each refusal is written to the pod, and the next cycle must see that write to correct it.
		if p.Known {
			delay = doubled(firstRetry, e.refusals, lastRetry)
		}
		e.refusals++
		e.retryAt = time.Now().Add(delay)
		b.log(e, "Refused pod", e.node, why)
		b.park(p, pod)
	}
}

// Unreserve ends the hold of a pod whose placement has failed, or frees its room if it was being bound.
func (b *Board) Unreserve(pod *corev1.Pod) {
	b.with(pod, func(e *entry) {
		if e.phase == held && b.caches.Pending(pod) == nil {
			b.endHold(e, podGone, "")
		}
		b.endHold(e, preempted, "")
		if e.hold != nil {
			e.hold.signal = nil
		}
		if e.phase == binding {
			b.roomChanged(e.node)
			b.forget(e)
		}
	})
}

// End tells the scheduler's failure handler what to do about a failure.
type End struct {
	// Silent says that the pod keeps its message, and Brief that its cycle has skipped nodes.
	Silent, Brief bool
	// Parked says that the cycle has ended in Park.
	Parked bool
	// Requeued must be called once the pod is back in the queue.
	Requeued func()
}

// Failed records the failure of a cycle or a binding, and returns how to handle it.
// local says that every plugin that rejected the pod looks only at one node and its pods.
func (b *Board) Failed(pod *corev1.Pod, local bool) (end End) {
	b.locked(func() {
		e, inCycle := b.entries[pod.UID], b.cycle.pod == pod.UID
		end = End{inCycle && b.cycle.silent, inCycle && b.cycle.brief, inCycle && b.cycle.parked, func() { b.locked(b.endCycle) }}
		switch {
		case e != nil && e.phase == leaving:
			end = End{Silent: true, Requeued: func() { b.with(pod, b.returnFromHold) }}
		case !inCycle && pod.Spec.NodeName != "":
			// Its binding has failed, and the queue tries it again by itself.
			end.Requeued = func() {}
		case e == nil || fit.InGang(pod):
		case e.pod.Status.NominatedNodeName != "" && inCycle && !b.cycle.parked:
			b.failTurn()
		case !inCycle || !b.cycle.parked:
			// The pod has preempted or met an error, which does not show whether the rest of its class fits.
			b.forget(e)
		case e.class != nil && pod.Spec.NodeName == "":
			e.class.local = local && e.class.counts == nil
		}
	})
	return end
}

// Nominated parks a pod that has preempted: no PostFilter runs after one that succeeds.
func (b *Board) Nominated(p *Profile, pod *corev1.Pod) {
	b.locked(func() {
		if b.entries[pod.UID] == nil {
			b.park(p, pod)
		}
	})
}
