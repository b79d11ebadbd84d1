package waiting

import (
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/deadline"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/room/fit"
	"github.com/daemongate/daemongate/internal/scheduler/caches"
	"github.com/daemongate/daemongate/internal/scheduler/report"
)

// Profile is the plugin's view of the cluster under one profile's args.
type Profile struct {
	Name     string
	Policy   *policy.Policy
	Caches   *caches.Caches
	Tracker  *readiness.Tracker
	Resolver *needs.Resolver
	Reporter *report.Reporter
	// Known says that the profile filters with only Kubernetes' own plugins and ours, and that plugin.Attach
	// passes the queue's events and every failure to the Board. It is set before the first cycle.
	Known bool
}

// Board tracks the waiting pods, and decides when each gets a cycle. It is safe for concurrent use, and keeps nothing across a restart.
type Board struct {
	scheduler Scheduler
	caches    *caches.Caches
	bell      deadline.Bell
	// holding is whether a cycle's snapshot may show any held pod.
	holding atomic.Bool

	// mu is taken after the queue's lock and before a tracker's.
	mu      sync.Mutex
	entries map[types.UID]*entry
	entered uint64
	// onNode has the pods that are binding, held or leaving. holds has the held and the leaving ones.
	onNode         setsByKey[*entry]
	holds, leaving sets.Set[*entry]
	// returned are the pods that have left their holds since the last cycle began, and returnedEarlier those of the cycle before.
	// A cycle takes its snapshot before it calls Begin, so the snapshot may still show them on their nodes.
	returned, returnedEarlier map[types.UID]*corev1.Pod
	// stale are the parked pods whose message may be out of date, and since when.
	stale map[*entry]time.Time

	classes     map[string]*class
	bySelection classIndex
	// due are the classes that may be owed a turn. counting are those with pod affinity or spread.
	// keptOut are those that a node rejected because its room is reserved for other pods.
	due, counting, keptOut sets.Set[*class]
	// woken are the classes that take no turns and have had no cycle since they were woken, with the time of waking.
	woken map[*class]time.Time

	// rooms caches each node's room, so that a turn need not add up the node's pods. An entry may lack a pod, which only wastes a cycle.
	rooms map[string]*fit.Room

	moves []move

	cycle cycle
	turn  turn
	// epoch counts the changes of nodes and agents.
	epoch uint64

	// These say when each node is next due for review, retryRelease and rebalance.
	// releases has the nodes whose holds are ready, but wait for other pods to go first.
	reviews, releases, newNodes deadline.Queue[string]
	timers                      deadline.Queue[*entry]
	// lastPlaced is when a turn last let a pod start.
	lastPlaced, nextRefresh time.Time

	// afterUnlock are the calls that are put off until mu is released, because they take the queue's lock or could block.
	afterUnlock []func()
}

// NewBoard returns an empty Board. The caller must also call Run.
func NewBoard(scheduler Scheduler, informers *caches.Caches) *Board {
	return &Board{
		scheduler: scheduler, caches: informers, bell: deadline.NewBell(),
		entries: map[types.UID]*entry{}, onNode: setsByKey[*entry]{}, holds: sets.New[*entry](), leaving: sets.New[*entry](), stale: map[*entry]time.Time{},
		rooms: map[string]*fit.Room{}, classes: map[string]*class{}, bySelection: classIndex{},
		due: sets.New[*class](), counting: sets.New[*class](), keptOut: sets.New[*class](), woken: map[*class]time.Time{},
	}
}

type phase uint8

const (
	gone    phase = iota // no longer on the Board
	parked               // in the queue, or in a scheduling cycle
	binding              // past Permit, and not yet seen bound
	held                 // waiting in Permit on a warming node
	leaving              // its hold has ended, but the scheduler still counts it on its node
)

type entry struct {
	pod     *corev1.Pod
	profile *Profile
	rank    rank
	phase   phase
	since   time.Time
	// node is set while the pod is binding, held or leaving, and hold from Permit until it is bound or parked.
	node      string
	hold      *hold
	holdsLeft int

	// class is nil while the pod is binding, or has a fault in its annotations.
	class *class
	fault error

	// written is when the pod last had a full cycle. mayHold says that this cycle allowed a hold, and that its message names an agent.
	written time.Time
	mayHold bool
	// owed makes the pod's next cycle a full one. lastResort lets that cycle use nodes that fail open.
	owed, lastResort bool
	// retryAt is when to retry a pod that Permit has refused.
	retryAt  time.Time
	refusals int
	// claim is the warming node that the pod waits for instead of preempting, until preemptAt.
	claim     string
	preemptAt time.Time
}

func podsOf(entries []*entry) []*corev1.Pod {
	pods := make([]*corev1.Pod, len(entries))
	for i, e := range entries {
		pods[i] = e.pod
	}
	return pods
}

func (b *Board) locked(change func()) {
	b.mu.Lock()
	change()
	after := b.afterUnlock
	b.afterUnlock = nil
	b.mu.Unlock()
	for _, do := range after {
		do()
	}
}

// with calls change on the pod's entry, under the lock. It does nothing if the pod has no entry.
func (b *Board) with(pod *corev1.Pod, change func(*entry)) {
	b.locked(func() {
		if e := b.entries[pod.UID]; e != nil {
			change(e)
		}
	})
}

// enter returns the pod's entry, and creates it if needed. It returns nil for a pod that is no longer
// Pending, because the event that would remove the entry may have passed already.
func (b *Board) enter(p *Profile, pod *corev1.Pod) *entry {
	pending := b.caches.Pending(pod)
	if pending == nil {
		return nil
	}
	if b.entries[pod.UID] == nil {
		b.entries[pod.UID] = &entry{pod: pending, profile: p, rank: b.rankOf(pod), holdsLeft: maxHolds}
		b.entered++
	}
	return b.entries[pod.UID]
}

// setPhase is the one place where a phase changes, and the indexes with it.
func (b *Board) setPhase(e *entry, to phase, node string) {
	if to == binding || to == gone {
		b.leaveClass(e)
	}
	e.class.unlist(e)
	b.onNode.remove(e.node, e)
	b.holds.Delete(e)
	b.leaving.Delete(e)
	delete(b.stale, e)

	e.phase, e.node, e.since = to, node, time.Now()

	e.class.list(e)
	b.onNode.add(node, e)
	switch to {
	case binding:
		if room := b.rooms[node]; room != nil {
			room.Add(e.pod)
		}
	case held:
		b.holds.Insert(e)
	case leaving:
		b.holds.Insert(e)
		b.leaving.Insert(e)
	case parked:
		e.hold = nil
	case gone:
		delete(b.entries, e.pod.UID)
	}
	if node != "" {
		delete(b.returned, e.pod.UID)
		delete(b.returnedEarlier, e.pod.UID)
	}
	b.noteHolding()
	b.setTimer(e)
}

func (b *Board) noteHolding() {
	b.holding.Store(len(b.holds)+len(b.returned)+len(b.returnedEarlier) > 0)
}

func (b *Board) wake(e *entry) {
	pod := e.pod
	b.afterUnlock = append(b.afterUnlock, func() { b.scheduler.Wake(pod) })
}

func (b *Board) log(e *entry, what, node, why string) {
	b.report(e, report.Step{What: what, Node: node, Why: why})
}

func (b *Board) report(e *entry, step report.Step) {
	step.Pod = e.pod
	b.afterUnlock = append(b.afterUnlock, func() { e.profile.Reporter.Step(step) })
}
