package waiting

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/room/fit"
)

const (
	// turnPatience is how long a turn may wait behind other pods in the queue. After that, all parked pods of its class are woken.
	turnPatience = time.Second
	// A class whose turns fail backs off ("rests") for between firstRest and lastRest, but only while other pods want a cycle.
	firstRest, lastRest = time.Second, 10 * time.Second
)

// turn is the one cycle that the Board has asked for. Until it has begun, another class can take it over.
type turn struct {
	entry    *entry
	class    *class
	toHold   bool
	begun    bool
	deadline time.Time
}

// markDue notes that the class may now fit the node, which may be anyNode. A class that takes no turns has all its pods woken.
func (b *Board) markDue(c *class, node string) {
	if !c.takesTurns {
		b.woken[c] = time.Now()
		b.wakeAll(c)
		return
	}
	if b.turn.begun && b.turn.class == c && node == anyNode {
		b.tellCycle(func(c *class) { b.markDue(c, anyNode) })
	}
	c.due.Insert(node)
	b.due.Insert(c)
	b.nextTurnSoon()
}

func (b *Board) markHoldDue(c *class) {
	c.holdDue = true
	b.due.Insert(c)
	b.nextTurnSoon()
}

func (b *Board) wakeAll(c *class) {
	for _, e := range c.parked {
		b.wake(e)
	}
}

// nextTurnSoon wakes the loop to give the next turn. While a turn is running, endCycle will give it instead.
func (b *Board) nextTurnSoon() {
	if !b.turn.begun {
		b.bell.Ring()
	}
}

// failTurn records that the running turn, if any, has failed, so that the rest of its class is not tried.
func (b *Board) failTurn() {
	c := b.turn.class
	if !b.turn.begun || c == nil {
		return
	}
	clear(c.due)
	if b.turn.toHold {
		c.holdDue = false
	} else {
		c.restUntil = time.Now().Add(doubled(firstRest, c.failures, lastRest))
		c.failures++
		b.markStale(c)
	}
	b.turn.class = nil
}

// endCycle gives the next turn before the scheduler takes its next pod from the queue, so that none slips in between.
func (b *Board) endCycle() {
	if b.turn.begun && b.turn.class != nil {
		b.turn.class.failures, b.turn.class.restUntil = 0, time.Time{}
		if !b.turn.toHold {
			b.lastPlaced = time.Now()
		}
	}
	// A turn that has not begun is given again, since its pod may be the one that was in this cycle.
	waiting := b.turn
	b.cycle, b.turn = cycle{}, turn{}
	if next := b.pickTurn(false); next.class != nil && next.class.isResting() {
		// Only the loop can ask whether other pods want a cycle.
		b.bell.Ring()
	} else {
		b.give(next)
	}
	if !waiting.begun && waiting.entry != nil && b.turn.entry == waiting.entry {
		b.turn.deadline = waiting.deadline
	}
}

func (c *class) isResting() bool { return !c.restUntil.IsZero() && time.Now().Before(c.restUntil) }

// sitsOut reports whether the class skips its turn, because it is backing off and other pods want a cycle.
// The class that has the turn never does, since its own pod makes the queue busy.
func (b *Board) sitsOut(c *class, busy bool) bool { return busy && c.isResting() && b.turn.class != c }

// advance gives a turn if none is running, and ends one that has waited too long. The loop calls it.
func (b *Board) advance(busy bool) {
	if b.turn.begun {
		return
	}
	if late := b.turn; late.class != nil && !time.Now().Before(late.deadline) {
		b.turn, late.class.holdDue = turn{}, false
		clear(late.class.due)
		b.wakeAll(late.class)
	}
	b.give(b.pickTurn(busy))
}

func (b *Board) give(next turn) {
	switch e := next.entry; {
	case e == nil:
		b.turn = turn{}
	case e.phase == held:
		b.turn = turn{}
		b.endHold(e, moved, "")
	case e != b.turn.entry || next.toHold != b.turn.toHold:
		b.turn, b.turn.deadline = next, time.Now().Add(turnPatience)
		b.log(e, "Gave pod a turn", "", "a node may take it")
		b.wake(e)
		b.bell.Ring()
	}
}

// pickTurn returns the next turn: by priority, then pods that can start before those that can only be held, then by age.
// There is no turn while holds are leaving, since its cycle would find their room taken.
func (b *Board) pickTurn(busy bool) (best turn) {
	if len(b.leaving) > 0 {
		return turn{}
	}
	for c := range b.due {
		if b.sitsOut(c, busy) {
			continue
		}
		if start := (turn{class: c, entry: b.firstToStart(c)}); start.entry == nil {
			clear(c.due)
		} else if start.before(best) && b.pruneDue(c, start.entry) {
			best = start
		}
		if c.holdDue && best.class != c {
			hold := turn{class: c, entry: b.firstToHold(c), toHold: true}
			if c.holdDue = hold.entry != nil; c.holdDue && hold.before(best) {
				best = hold
			}
		}
		if len(c.due) == 0 && !c.holdDue {
			b.due.Delete(c)
		}
	}
	if len(b.due) == 0 {
		clear(b.rooms)
	}
	return best
}

func (t turn) before(other turn) bool {
	switch {
	case other.entry == nil:
		return true
	case t.entry.rank.priority == other.entry.rank.priority && t.toHold != other.toHold:
		return other.toHold
	}
	return byRank(t.entry, other.entry) < 0
}

// firstToStart returns the pod to try on the class's due nodes: the oldest parked one, else the oldest held one that cannot start
// where it is, else nil. A younger pod could be rejected for reserved room that the oldest may use.
func (b *Board) firstToStart(c *class) *entry {
	if len(c.due) == 0 {
		return nil
	}
	if len(c.parked) > 0 {
		return c.parked[0]
	}
	c.due.Delete(anyNode)
	for _, e := range c.held {
		if !e.canStart() {
			return e
		}
	}
	return nil
}

// pruneDue drops due nodes that are ruled out, until it finds one that is not.
func (b *Board) pruneDue(c *class, e *entry) (mayFit bool) {
	if c.due.Has(anyNode) {
		return true
	}
	for name := range c.due {
		if node := b.caches.Node(name); c.access(node) >= readiness.LastResort {
			if b.rooms[name] == nil {
				b.rooms[name] = b.roomOn(node, nil)
			}
			staying := slices.DeleteFunc(b.heldOn(name), func(h *entry) bool { return h.givesWay(e.contender()) })
			if c.ask.HasRoom(b.rooms[name].NodeInfo, podsOf(staying)...) {
				return true
			}
		}
		c.due.Delete(name)
	}
	return false
}

// roomOn returns the node with its bound pods and those that are being bound, leaving out except, which may be nil.
func (b *Board) roomOn(node *corev1.Node, except *entry) *fit.Room {
	room := fit.NewRoom(node, b.caches.NamespaceLabels)
	room.Add(b.caches.BoundPods(node.Name)...)
	for e := range b.onNode[node.Name] {
		if e != except && e.phase == binding && b.caches.Pod(e.pod) != nil {
			room.Add(e.pod)
		}
	}
	return room
}
