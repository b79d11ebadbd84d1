package agentreadiness

import "time"

const (
	// The queue keeps every cluster event, with its objects, for as long as a
	// pod that was in flight at the time still is. A hold expires after this many.
	maxEventsPerHold = 25_000
	// eventsPerCheck spreads out the scans for such holds.
	eventsPerCheck = 1_000

	// An expired hold costs a write, an event and a cycle. Thousands at once would
	// crowd out the bindings, so past a burst they end one by one.
	expiryBurst    = 50
	expiryInterval = 20 * time.Millisecond
	// maxExpiryDelay shortens that interval where many pods are held.
	maxExpiryDelay = time.Minute
	// expiryTick lets several turns share one review of their node.
	expiryTick = 200 * time.Millisecond
)

// expire reports whether a hold has lasted too long, and it is its turn to end.
// Until then it is released like any other. The ledger's lock is held.
func (p *plugin) expire(h *hold, now time.Time) bool {
	switch {
	case h.expired != keep:
	case !now.Before(h.ends):
		h.expired, h.ends = timedOut, p.ledger.takeTurn(now)
	case p.events.Load()-h.events >= maxEventsPerHold:
		h.expired, h.ends = eventLimit, p.ledger.takeTurn(now)
	}
	return !now.Before(h.ends)
}

func (l *ledger) takeTurn(now time.Time) time.Time {
	interval := min(expiryInterval, maxExpiryDelay/time.Duration(l.held))
	turn := l.nextExpiry
	if earliest := now.Add(-expiryBurst * interval); turn.Before(earliest) {
		turn = earliest
	}
	// Holds that were released before their turn have left gaps in the line.
	if latest := now.Add(maxExpiryDelay); turn.After(latest) {
		turn = latest
	}
	l.nextExpiry = turn.Add(interval)
	return turn.Truncate(expiryTick)
}

// countEvent has the holds reviewed that have outlasted maxEventsPerHold.
func (p *plugin) countEvent() {
	count := p.events.Add(1)
	if count%eventsPerCheck != 0 {
		return
	}
	l := p.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.shapes {
		for e := range s.held {
			if e.hold.expired == keep && e.hold.events+maxEventsPerHold <= count {
				l.reviewAt(e.node, p.clock.Now())
			}
		}
	}
}
