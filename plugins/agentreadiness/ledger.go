package agentreadiness

import (
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"

	"github.com/daemongate/daemongate/pkg/deadline"
	"github.com/daemongate/daemongate/pkg/metrics"
	"github.com/daemongate/daemongate/pkg/needs"
	"github.com/daemongate/daemongate/pkg/policy"
)

// ledger remembers the pods that the plugin has a hand in, from their first
// cycle until they are seen bound or gone. All of it can be lost: after a
// restart each pod is simply scheduled again.
//
// The queue calls us with its lock held, so nothing here may call the queue.
type ledger struct {
	cluster              *cluster
	clock                clock.PassiveClock
	reviewBell, wakeBell deadline.Bell

	mu      sync.Mutex
	entries map[types.UID]*entry
	// waiting pods have no node. placed ones are held on a node or being bound
	// to it, and moving ones have left a hold for the room on a ready node.
	waiting        sets.Set[*entry]
	placed, moving byNode
	held           int
	shapes         map[string]*shape

	// reviews is when to look at the pods that are placed on each node.
	reviews deadline.Queue[string]
	// improved are the nodes to wake pods for.
	improved map[string]policy.Set
	// roomSince is when each node last may have gained room.
	roomSince map[string]time.Time
	// moveDue is when to look for held pods to move, and lastMove when that was last done.
	moveDue, lastMove time.Time
	// nextExpiry is the next free turn for an expired hold to end.
	nextExpiry time.Time
}

type entry struct {
	pod *corev1.Pod
	// needs are complete for a held pod. For a waiting one they are those that
	// were closed somewhere in its last cycle.
	needs needs.Needs
	// blocked says that one of our verdicts may be why the pod waits.
	blocked bool
	token   token
	// full, if set with the token, is the time up to which no ready node had room for the pod.
	full time.Time

	node     string
	reserved time.Time
	hold     *hold
	// lastResort says that the node was taken although it is not ready.
	lastResort bool
	// refused says that we ended the placement, and so must have the pod tried again.
	refused bool

	shape    *shape
	movingTo string
	moved    bool
}

type hold struct {
	// node is as the filters saw it.
	node *corev1.Node
	// agent is the first that the pod waited for.
	agent         string
	started, ends time.Time
	events        uint64
	// expired is set once the hold has lasted too long. ends is then its turn to end.
	expired outcome
	// outdated says that the pod has other needs now.
	outdated bool
	// displaced says that a pod has been bound that must not run near this one.
	displaced bool
}

type byNode map[string]sets.Set[*entry]

func (b byNode) add(node string, e *entry) {
	if b[node] == nil {
		b[node] = sets.New[*entry]()
	}
	b[node].Insert(e)
}

func (b byNode) remove(node string, e *entry) {
	if delete(b[node], e); len(b[node]) == 0 {
		delete(b, node)
	}
}

func newLedger(c *cluster, clk clock.PassiveClock) *ledger {
	return &ledger{
		cluster: c, clock: clk, reviewBell: deadline.NewBell(), wakeBell: deadline.NewBell(),
		entries: map[types.UID]*entry{}, waiting: sets.New[*entry](), placed: byNode{}, moving: byNode{},
		shapes: map[string]*shape{}, improved: map[string]policy.Set{}, roomSince: map[string]time.Time{},
	}
}

// with runs change on a pod's entry, if it has one.
func (l *ledger) with(uid types.UID, change func(*entry)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e := l.entries[uid]; e != nil {
		change(e)
	}
}

// enter returns nil for a pod that is bound or gone. For any other the event
// that removes its entry is yet to come, so no entry is left behind.
func (l *ledger) enter(pod *corev1.Pod) *entry {
	pending := l.cluster.pending(pod)
	if pending == nil {
		return nil
	}
	e := l.entries[pod.UID]
	if e == nil {
		e = &entry{}
		l.entries[pod.UID] = e
	}
	e.pod = pending
	return e
}

// beginPass makes the pod a waiting one, and takes its token.
func (l *ledger) beginPass(pod *corev1.Pod) (t token, full time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e := l.enter(pod); e != nil && e.node == "" {
		l.waiting.Insert(e)
		t, full = e.token, e.full
		e.token, e.full, e.blocked = noToken, time.Time{}, true
	}
	return t, full
}

func (l *ledger) setNeeds(uid types.UID, needed needs.Needs) {
	l.with(uid, func(e *entry) {
		if e.hold == nil {
			e.needs = needed
		}
	})
}

func (l *ledger) failPass(uid types.UID, started time.Time, blocked bool, next token) {
	l.with(uid, func(e *entry) {
		e.blocked, e.token, e.full = blocked, next, started.Add(-snapshotLag)
		l.dropClaim(e)
		l.moveFailed(e, started)
	})
}

func (l *ledger) reserve(pod *corev1.Pod, node string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if e := l.enter(pod); e != nil {
		l.dropClaim(e)
		l.unplace(e)
		l.waiting.Delete(e)
		e.token, e.node, e.reserved, e.lastResort, e.refused = noToken, node, l.clock.Now(), false, false
		l.placed.add(node, e)
	}
}

func (l *ledger) markLastResort(uid types.UID) { l.with(uid, func(e *entry) { e.lastResort = true }) }

func (l *ledger) markRefused(uid types.UID) { l.with(uid, func(e *entry) { e.refused = true }) }

// hold turns a reservation into a hold. It fails for a pod that is gone.
func (l *ledger) hold(pod *corev1.Pod, needed needs.Needs, s *pass, h *hold) (held bool) {
	key := shapeKey(pod, needed)
	l.with(pod.UID, func(e *entry) {
		e.pod, e.needs, e.hold, held = pod, needed, h, true
		l.held++
		l.joinShape(e, key, s.started)
		if !s.narrowed {
			e.shape.wholePass = s.started
		}
		l.moveFailed(e, s.started)
		// The node may have turned ready since Permit looked.
		l.reviewAt(e.node, h.started)
	})
	return held
}

// endHold leaves the pod placed, as one that is being bound.
func (l *ledger) endHold(e *entry, how outcome) {
	metrics.HoldDuration.WithLabelValues(how.label).Observe(l.clock.Since(e.hold.started).Seconds())
	e.shape.held.Delete(e)
	e.hold = nil
	l.held--
}

func (l *ledger) unplace(e *entry) {
	if l.placed.remove(e.node, e); len(l.placed[e.node]) == 0 {
		l.reviews.Set(e.node, time.Time{})
	}
	e.node = ""
}

// unreserve reports whether the pod must be tried again.
func (l *ledger) unreserve(pod *corev1.Pod) (retry bool) {
	l.with(pod.UID, func(e *entry) {
		gone := l.cluster.pending(pod) == nil
		retry, e.refused = (e.refused || e.hold != nil) && !gone, false
		if e.hold != nil && gone {
			l.endHold(e, podGone)
		} else if e.hold != nil {
			l.endHold(e, preempted)
		}
		l.noteRoom(e.node)
		l.unplace(e)
		if gone {
			l.drop(e)
		}
	})
	return retry
}

// podLeft is for a pod that is seen bound or gone.
func (l *ledger) podLeft(pod *corev1.Pod) {
	l.with(pod.UID, func(e *entry) {
		if e.hold != nil {
			// The framework may not end this hold, so the review does.
			l.reviewAt(e.node, l.clock.Now())
			return
		}
		if pod.Spec.NodeName == "" {
			l.noteRoom(e.node)
		} else {
			l.moveSucceeded(e)
		}
		l.drop(e)
	})
}

func (l *ledger) drop(e *entry) {
	l.dropClaim(e)
	l.unplace(e)
	l.leaveShape(e)
	l.waiting.Delete(e)
	delete(l.entries, e.pod.UID)
}

func (l *ledger) reviewAt(node string, when time.Time) {
	if len(l.placed[node]) > 0 {
		l.reviews.Set(node, when)
		l.reviewBell.Ring()
	}
}

// nodeChanged has the node's pods reviewed, and others moved for it.
func (l *ledger) nodeChanged(node string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reviewAt(node, l.clock.Now())
	l.noteRoom(node)
}

// wakeFor has waiting pods woken for a node. Even with no agent improved, a
// DaemonSet that an annotation names may have.
func (l *ledger) wakeFor(node string, improved policy.Set) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting) > 0 {
		l.improved[node] |= improved
		l.wakeBell.Ring()
	}
}

func (l *ledger) heldPods() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.held
}

func (l *ledger) roomFreed(node string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.noteRoom(node)
}

// podChanged has a placed pod reviewed, and reports whether a waiting one must be tried again.
func (l *ledger) podChanged(uid types.UID) (retry bool) {
	l.with(uid, func(e *entry) {
		l.reviewAt(e.node, l.clock.Now())
		retry = e.node == "" && e.blocked
	})
	return retry
}
