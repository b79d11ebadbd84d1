package waiting

import (
	"context"
	"math"
	"slices"
	"time"

	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/utils/clock"

	"github.com/daemongate/daemongate/internal/deadline"
	"github.com/daemongate/daemongate/internal/scheduler/report"
)

const (
	signalRetry = 2 * time.Millisecond
	// reviewInterval is the longest that a hold goes without a review.
	reviewInterval = 2 * time.Second
	// queuePoll is how often the queue is checked while a release or a backed-off class waits for other pods' cycles.
	queuePoll = 5 * time.Millisecond
)

// Run reviews holds, gives turns and fires timers until ctx ends.
func (b *Board) Run(ctx context.Context) { deadline.Loop(ctx, clock.RealClock{}, b.bell, b.step) }

// step does the work that is due, and returns when to run again. It unlocks between reviews, so that a cycle never waits for many.
func (b *Board) step() (next time.Time) {
	var nodes, waiting []string
	var resting bool
	b.locked(func() {
		nodes, waiting = b.reviews.PopDue(time.Now()), b.releases.PopDue(time.Now())
		resting = b.isAnyResting()
	})
	queue := rivals{priority: math.MinInt32}
	if resting || (len(nodes)+len(waiting) > 0 && b.Holding()) {
		queued, inFlight := b.scheduler.Pending()
		queue.busy = len(queued) > 0
		for _, pod := range slices.Concat(queued, inFlight) {
			queue.priority = max(queue.priority, corev1helpers.PodPriority(pod))
		}
	}
	for _, node := range nodes {
		b.locked(func() { b.review(node, queue) })
	}
	for _, node := range waiting {
		b.locked(func() { b.retryRelease(node, queue) })
	}
	b.locked(func() {
		now := time.Now()
		for _, e := range b.timers.PopDue(now) {
			b.timeOut(e)
		}
		for _, node := range b.newNodes.PopDue(now) {
			b.rebalance(node)
		}
		b.advance(queue.busy)
		due := []time.Time{b.refreshOne(now), b.timers.Next(), b.reviews.Next(), b.releases.Next(), b.newNodes.Next()}
		if !b.turn.begun {
			due = append(due, b.turn.deadline)
		}
		if queue.busy && b.isAnyResting() {
			due = append(due, now.Add(queuePoll))
		}
		for _, at := range due {
			next = deadline.Earliest(next, at)
		}
	})
	return next
}

func (b *Board) isAnyResting() bool {
	for c := range b.due {
		if c.isResting() {
			return true
		}
	}
	return false
}

func (b *Board) setTimer(e *entry) {
	var due time.Time
	switch {
	case e.hold != nil && e.hold.signal != nil:
		due = time.Now().Add(signalRetry)
	case e.phase == held:
		due = e.since.Add(e.profile.Policy.HoldTimeout)
	case e.phase == parked:
		due = e.retryAt
	}
	if e.claim != "" && (e.phase == held || e.phase == parked) {
		due = deadline.Earliest(due, e.preemptAt)
	}
	b.timers.Set(e, due)
	if !due.IsZero() {
		b.bell.Ring()
	}
}

func (b *Board) timeOut(e *entry) {
	preempts := e.claim != "" && !time.Now().Before(e.preemptAt)
	if preempts {
		e.claim = ""
	}
	switch {
	case e.hold != nil && e.hold.signal != nil:
		b.signal(e, e.hold.signal)
	case e.phase == parked:
		e.retryAt = time.Time{}
		b.wakeForFullCycle(e, "it has waited after a refusal, or for preemptAfter")
	case e.phase == held && preempts:
		b.endHold(e, mayPreempt, "")
	case e.phase == held:
		b.endHold(e, timedOut, report.Describe(e.profile.Tracker.Blockers(e.hold.node, e.class.needs)))
	}
}

func doubled(first time.Duration, times int, most time.Duration) time.Duration {
	return min(first<<min(times, 10), most)
}
