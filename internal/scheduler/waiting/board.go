// Package waiting owns every pod that waits for an agent. It holds those that
// are safe to hold, leaves the rest parked in the scheduler's queue, and shares
// out a node's room when the node opens. docs/design.md has the state diagram.
package waiting

import (
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	"github.com/daemongate/daemongate/internal/deadline"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/scheduler/report"
)

// Board is one profile's waiting pods. It is safe for concurrent use, and none of it is needed after a restart.
type Board struct {
	handle   kube.Handle
	policy   *policy.Policy
	tracker  *readiness.Tracker
	resolver *needs.Resolver
	caches   *Caches
	reporter *report.Reporter
	bell     deadline.Bell
	// holding is whether holds has any member. eventBytes grows only while it has.
	holding    atomic.Bool
	eventBytes atomic.Int64

	// mu is taken after the queue's lock and before the tracker's.
	mu      sync.Mutex
	entries map[types.UID]*entry
	classes map[string]*class
	// classesByTarget spares a node the classes of other nodes' DaemonSet pods, of which each is one.
	classesByTarget setsByNode[*class]
	// onNode has the pods that are binding, held or leaving, and offers those that were offered a node.
	onNode, offers setsByNode[*entry]
	// declined are the classes of which a pod did not fit the node after all.
	declined setsByNode[*class]
	// holds are the pods that a cycle's snapshot may show as held.
	holds sets.Set[*entry]
	// stale are the parked pods that are owed a cycle, because a node has changed for them since their last, and since when.
	stale map[*entry]time.Time
	// keptOut are the parked pods that room kept for a DaemonSet has stopped, or may in their present cycle.
	keptOut sets.Set[*entry]

	reviews, secondLooks deadline.Queue[string]
	timers               deadline.Queue[*entry]
	nextRefresh          time.Time

	// woken and steps are what locked does once it has let go of mu.
	woken map[string]*corev1.Pod
	steps []report.Step
}

// NewBoard returns an empty Board, which does its part once it Runs.
func NewBoard(handle kube.Handle, tracker *readiness.Tracker, resolver *needs.Resolver, caches *Caches, reporter *report.Reporter) *Board {
	return &Board{
		handle: handle, policy: resolver.Policy, tracker: tracker, resolver: resolver, caches: caches, reporter: reporter,
		bell: deadline.NewBell(), entries: map[types.UID]*entry{}, classes: map[string]*class{}, holds: sets.New[*entry](), keptOut: sets.New[*entry](),
		onNode: setsByNode[*entry]{}, offers: setsByNode[*entry]{}, declined: setsByNode[*class]{}, stale: map[*entry]time.Time{},
		classesByTarget: setsByNode[*class]{},
	}
}

type phase uint8

const (
	gone      phase = iota // no longer on the Board
	parked                 // in the queue, or in a scheduling cycle
	binding                // reserved on a node, and waiting for no agent
	held                   // waiting in Permit on a warming node
	leaving                // rejected, but the scheduler may still count it on its node
	returning              // in the queue, but kept from its next cycle until its message is written
)

type entry struct {
	pod   *corev1.Pod
	phase phase
	since time.Time
	// node is set while the pod is binding, held or leaving.
	node string
	// hold is set from Permit until the pod is bound or its next cycle begins.
	hold      *hold
	holdsLeft int

	// class has the pod's needs among these agents. It is nil while the pod is binding, or has a fault in its annotations.
	class *class
	among policy.Set
	fault error

	// waits are this plugin's reasons in the last failed cycle, which also comes before any hold.
	waits []report.Wait
	// next is how to go about the next cycle, and offer the node whose room is kept for it.
	next  Attempt
	offer string
	// preemptAt is when the pod may preempt although a warming node fits. deferring says that it waits for that.
	preemptAt time.Time
	deferring bool
}

// locked runs change under the lock. Waking takes the queue's lock, so it follows.
func (b *Board) locked(change func()) {
	b.mu.Lock()
	change()
	woken, steps := b.woken, b.steps
	b.woken, b.steps = nil, nil
	b.mu.Unlock()

	b.reporter.Steps(steps)
	if woken != nil {
		b.handle.Activate(klog.Background(), woken)
	}
}

// with is locked for a pod's entry, if it has one.
func (b *Board) with(pod *corev1.Pod, change func(*entry)) {
	b.locked(func() {
		if e := b.entries[pod.UID]; e != nil {
			change(e)
		}
	})
}

// enter takes a pod that Caches.Pending gave under the same lock. The event
// that removes the entry is then yet to come, so none is left behind.
func (b *Board) enter(pending *corev1.Pod) *entry {
	if b.entries[pending.UID] == nil {
		b.entries[pending.UID] = &entry{holdsLeft: maxHolds}
	}
	b.entries[pending.UID].pod = pending
	return b.entries[pending.UID]
}

// setPhase is the one place where a phase changes, and the indexes with it.
func (b *Board) setPhase(e *entry, to phase, node string) {
	b.onNode.remove(e.node, e)
	b.onNode.add(node, e)
	e.phase, e.node, e.since = to, node, time.Now()
	delete(b.stale, e)
	b.holds.Delete(e)
	b.keptOut.Delete(e)
	if to == binding || to == gone {
		b.setOffer(e, "")
		b.leaveClass(e)
	} else if e.hold != nil {
		b.holds.Insert(e)
	}
	if to == gone {
		delete(b.entries, e.pod.UID)
	}
	b.holding.Store(len(b.holds) > 0)
	b.setTimer(e)
}

// setOffer frees the room of an earlier offer for the next pod, unless this one has taken it.
func (b *Board) setOffer(e *entry, node string) {
	if e.offer != e.node {
		b.reviewSoon(e.offer)
	}
	b.offers.remove(e.offer, e)
	b.offers.add(node, e)
	e.offer = node
}

// activate sends the pod through the scheduler. For one in a cycle or in Permit, the queue remembers that until it has failed.
func (b *Board) activate(e *entry) {
	if b.woken == nil {
		b.woken = map[string]*corev1.Pod{}
	}
	b.woken[string(e.pod.UID)] = e.pod
}

func (b *Board) log(e *entry, what, node, why string) {
	b.steps = append(b.steps, report.Step{Pod: e.pod, What: what, Node: node, Why: why})
}

// WillWake reports whether the Board sees to it that the pod is tried again.
func (b *Board) WillWake(pod *corev1.Pod) (will bool) {
	b.with(pod, func(e *entry) { will = e.class != nil })
	return will
}

// Count returns how many pods are held, and how many others wait for an agent.
func (b *Board) Count() (heldPods, parkedPods int) {
	b.locked(func() {
		for _, e := range b.entries {
			if e.phase == held {
				heldPods++
			} else if len(e.waits) > 0 && e.phase != binding {
				parkedPods++
			}
		}
	})
	return heldPods, parkedPods
}

// Waits returns the reasons of each pod that is held or parked.
func (b *Board) Waits() (waits [][]report.Wait) {
	b.locked(func() {
		for _, e := range b.entries {
			if e.phase != binding {
				waits = append(waits, e.waits)
			}
		}
	})
	return waits
}

type setsByNode[T comparable] map[string]sets.Set[T]

func (s setsByNode[T]) add(node string, member T) {
	if s[node] != nil {
		s[node].Insert(member)
	} else if node != "" {
		s[node] = sets.New(member)
	}
}

func (s setsByNode[T]) remove(node string, member T) {
	s[node].Delete(member)
	if len(s[node]) == 0 {
		delete(s, node)
	}
}
