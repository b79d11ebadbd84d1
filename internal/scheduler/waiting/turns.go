package waiting

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/room/fit"
)

const (
	// turnPatience is how long a turn waits behind other pods in the queue. Then its whole class lines up there.
	turnPatience = time.Second
	// A class whose turns fail rests as a pod does in the queue's back-off, but only while other pods want a cycle.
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

// markDue says that the class may fit a node now, or anyNode.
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

// nextTurnSoon leaves the next turn to the loop, unless the end of a cycle is about to give it.
func (b *Board) nextTurnSoon() {
	if !b.turn.begun {
		b.bell.Ring()
	}
}

// failTurn lets a failed cycle stand for its class, if it was the class's turn.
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

// sitsOut is false for the class that has the turn, since its own pod makes the queue busy.
func (b *Board) sitsOut(c *class, busy bool) bool { return busy && c.isResting() && b.turn.class != c }

// advance is the loop's part: it gives a turn if none is running, and ends one that has waited too long.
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

// pickTurn goes by priority. Among equals, the pods that can start come before those that can only be held, and then the oldest.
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

// firstToStart returns the pod that a due node is tried for: the oldest parked one, or else the oldest
// held one. A younger one could fail for room that is kept only against it. It may be nil.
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

// roomOn has the bound pods and those that are being bound, but for one entry, which may be nil.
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
