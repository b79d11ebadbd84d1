package waiting

import (
	"cmp"
	"context"
	"time"

	"k8s.io/utils/clock"

	"github.com/daemongate/daemongate/internal/deadline"
	"github.com/daemongate/daemongate/internal/scheduler/report"
)

const (
	// secondLookAfter is far longer than a cycle, and than the usual lag between two handlers of one event.
	secondLookAfter = time.Second
	// messagePatience is for a message that is never written, because the pod has it already.
	messagePatience = time.Second
	signalRetry     = 2 * time.Millisecond
	// A stale pod that got no offer has an ordinary cycle all the same. That corrects its
	// message, lets it preempt, and makes up for whatever an offer cannot see. Waking skips
	// the queue's back-off, so these go one at a time, after the offers have had their turn.
	refreshAfter, refreshInterval = time.Second, 40 * time.Millisecond
)

// Run does what is due until ctx ends.
func (b *Board) Run(ctx context.Context) { deadline.Loop(ctx, clock.RealClock{}, b.bell, b.step) }

// step returns when it is next due. It lets go of the lock between two reviews, so that no cycle waits for many.
func (b *Board) step() (next time.Time) {
	var nodes []string
	b.locked(func() {
		for _, node := range b.secondLooks.PopDue(time.Now()) {
			b.reviewAfresh(node)
		}
		nodes = b.reviews.PopDue(time.Now())
	})
	for _, node := range nodes {
		b.locked(func() { b.review(node) })
	}
	b.locked(func() {
		for _, e := range b.timers.PopDue(time.Now()) {
			b.timeOut(e)
		}
		next = deadline.Earliest(b.refreshOne(time.Now()), deadline.Earliest(b.timers.Next(), b.secondLooks.Next()))
	})
	return next
}

func (b *Board) setTimer(e *entry) {
	var due time.Time
	switch {
	case e.hold != nil && e.hold.signal != nil:
		due = time.Now().Add(signalRetry)
	case e.phase == held:
		due = e.since.Add(b.policy.HoldTimeout)
	case e.phase == returning:
		due = e.since.Add(messagePatience)
	}
	if e.deferring && (e.phase == held || e.phase == parked) {
		due = deadline.Earliest(due, e.preemptAt)
	}
	b.timers.Set(e, due)
	if !due.IsZero() {
		b.bell.Ring()
	}
}

func (b *Board) timeOut(e *entry) {
	preempts := e.deferring && !time.Now().Before(e.preemptAt)
	e.deferring = e.deferring && !preempts
	switch {
	case e.hold != nil && e.hold.signal != nil:
		b.signal(e, e.hold.signal)
	case e.phase != held:
		b.wake(e, "it has waited for its message, or for preemptAfter")
	case preempts:
		b.endHold(e, mayPreempt, "")
	default:
		b.endHold(e, timedOut, report.Describe(b.tracker.Blockers(e.hold.node, e.class.needs)))
	}
}

// wake gives a pod that is in the queue an ordinary cycle, unless it has an offer.
func (b *Board) wake(e *entry, why string) {
	if e.offer == "" {
		e.next = Ordinary
	}
	b.log(e, "Woke pod", e.offer, why)
	b.setPhase(e, parked, "")
	b.activate(e)
}

// refreshOne goes by priority, and then by how long a pod has been stale.
func (b *Board) refreshOne(now time.Time) (next time.Time) {
	if len(b.stale) == 0 {
		return time.Time{}
	}
	if now.Before(b.nextRefresh) {
		return b.nextRefresh
	}
	var first *entry
	for e, since := range b.stale {
		if now.Sub(since) >= refreshAfter && (first == nil || cmp.Or(cmp.Compare(priorityOf(first), priorityOf(e)), since.Compare(b.stale[first])) < 0) {
			first = e
		}
	}
	if first != nil {
		b.wake(first, "a node has changed for it, and it got no offer")
	}
	b.nextRefresh = now.Add(refreshInterval)
	return b.nextRefresh
}
