package deadline

import (
	"context"
	"time"

	"k8s.io/utils/clock"
)

// Bell wakes a Loop. Rings that come while the loop is busy count as one.
type Bell chan struct{}

// NewBell returns a bell that has not rung.
func NewBell() Bell { return make(Bell, 1) }

// Ring wakes the Loop. It never blocks.
func (b Bell) Ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// Loop calls step whenever the bell rings or the deadline that step last
// returned has come, until ctx ends.
func Loop(ctx context.Context, clk clock.Clock, bell Bell, step func() (next time.Time)) {
	timer := clk.NewTimer(time.Hour)
	defer timer.Stop()
	for {
		if next := step(); next.IsZero() {
			timer.Stop()
		} else {
			timer.Reset(next.Sub(clk.Now()))
		}
		select {
		case <-ctx.Done():
			return
		case <-bell:
		case <-timer.C():
		}
	}
}
