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
	// Known says that the profile has only Kubernetes' own plugins and ours, and that
	// the Board hears of the queue's events and of every failure. It is set before the first cycle.
	Known bool
}

// Board is safe for concurrent use, and none of it is needed after a restart.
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
	// returned are the pods that have left their holds since the last cycle began, and returnedEarlier
	// since the one before. A snapshot is taken between two beginnings, and may still show them.
	returned, returnedEarlier map[types.UID]*corev1.Pod
	// stale are the parked pods whose message may be out of date, and since when.
	stale map[*entry]time.Time

	classes     map[string]*class
	bySelection classIndex
	// due may be owed a turn, counting have rules about other pods, and keptOut were stopped by room that is kept for others.
	due, counting, keptOut sets.Set[*class]
	// woken are the classes without turns that have had no cycle since a node changed for them, and when that was.
	woken map[*class]time.Time

	// rooms spare each turn the sum over a node's pods. One may lack a pod, which only costs a cycle.
	rooms map[string]*fit.Room

	foreignBinds []foreignBind

	cycle cycle
	turn  turn
	// epoch counts the changes of nodes and agents.
	epoch uint64

	// releases are the nodes with open holds that wait for others to go first.
	reviews, releases, newNodes deadline.Queue[string]
	timers                      deadline.Queue[*entry]
	// lastPlaced is when a turn last let a pod start.
	lastPlaced, nextRefresh time.Time

	// afterUnlock is what would take the queue's lock, or could block.
	afterUnlock []func()
}

// NewBoard returns an empty Board, which does its part once it Runs.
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

	// written is when the pod last had a full cycle. mayHold says that it could be held then, and its message names an agent.
	written time.Time
	mayHold bool
	// owed makes its next cycle a full one, and lastResort lets that use nodes which fail open.
	owed, lastResort bool
	// retryAt follows a refusal in Permit.
	retryAt  time.Time
	refusals int
	// claim is the warming node for which it puts off preempting, until preemptAt.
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

// with is locked for a pod's entry, if it has one.
func (b *Board) with(pod *corev1.Pod, change func(*entry)) {
	b.locked(func() {
		if e := b.entries[pod.UID]; e != nil {
			change(e)
		}
	})
}

// enter returns nil for a pod that is no longer Pending. For any other, the event that removes the entry is yet to come.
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
