package waiting

import (
	"cmp"
	"time"

	"github.com/daemongate/daemongate/internal/scheduler/report"
)

// A stale pod gets a full cycle, which corrects its message. That costs a write and a look
// at every node, so these go one at a time, and only once the turns have had their chance.
// While turns are placing pods, many of the others are about to follow, so the pace is slower.
const refreshAfter, refreshInterval, slowRefreshInterval = time.Second, 40 * time.Millisecond, 200 * time.Millisecond

func (b *Board) markStale(c *class) {
	c.outdated = true
	for _, e := range c.parked {
		if _, stale := b.stale[e]; !stale {
			b.stale[e] = time.Now()
		}
	}
	b.bell.Ring()
}

// noteMessage records the reasons that a full cycle is about to write. After a brief cycle it marks the pod's message as stale.
func (b *Board) noteMessage(e *entry, f Failure) {
	if f.Brief {
		if _, stale := b.stale[e]; !stale {
			b.stale[e] = time.Now()
			b.bell.Ring()
		}
		return
	}
	e.written, e.mayHold = time.Now(), f.MayHold && len(f.Waits) > 0
	if e.class != nil {
		e.class.waits, e.class.waitsOf, e.class.outdated = f.Waits, e, false
	}
}

func (b *Board) wakeForFullCycle(e *entry, why string) {
	e.owed = true
	delete(b.stale, e)
	b.log(e, "Woke pod", "", why)
	b.wake(e)
}

// refreshOne gives one stale pod a full cycle, and returns when to run again.
// Pods of outdated classes come first, because one cycle corrects the metrics for a whole class.
func (b *Board) refreshOne(now time.Time) (next time.Time) {
	if len(b.stale) == 0 {
		return time.Time{}
	}
	if now.Before(b.nextRefresh) {
		return b.nextRefresh
	}
	b.nextRefresh = now.Add(refreshInterval)
	if now.Sub(b.lastPlaced) < refreshAfter {
		b.nextRefresh = now.Add(slowRefreshInterval)
	}
	if b.turn.entry != nil {
		return b.nextRefresh
	}
	order := func(e *entry) int {
		if e.class != nil && e.class.outdated {
			return 0
		}
		return 1
	}
	var first *entry
	for e, since := range b.stale {
		if now.Sub(since) >= refreshAfter && (first == nil || cmp.Or(cmp.Compare(order(e), order(first)), since.Compare(b.stale[first]), byRank(e, first)) < 0) {
			first = e
		}
	}
	if first != nil {
		b.wakeForFullCycle(first, "its message may be out of date")
	}
	return b.nextRefresh
}

// Count returns how many of a profile's pods are held, and how many others wait for this plugin.
func (b *Board) Count(p *Profile) (heldPods, parkedPods int) {
	b.locked(func() {
		for _, e := range b.entries {
			if e.profile == p && e.phase == held {
				heldPods++
			} else if e.profile == p && len(e.waits()) > 0 {
				parkedPods++
			}
		}
	})
	return heldPods, parkedPods
}

// Waits returns the reasons of each of a profile's pods.
func (b *Board) Waits(p *Profile) (waits [][]report.Wait) {
	b.locked(func() {
		for _, e := range b.entries {
			if e.profile == p {
				waits = append(waits, e.waits())
			}
		}
	})
	return waits
}

func (e *entry) waits() []report.Wait {
	switch {
	case e.class != nil:
		return e.class.waits
	case e.fault != nil:
		return []report.Wait{report.BadAnnotation}
	}
	return nil
}
