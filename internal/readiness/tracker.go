package readiness

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	daemonutil "k8s.io/kubernetes/pkg/controller/daemon/util"
	"k8s.io/utils/clock"

	"github.com/daemongate/daemongate/internal/deadline"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
)

// Change says that a node's verdicts were recomputed.
type Change struct {
	Node string
	// Improved are the agents for which the node's Access got better.
	Improved policy.Set
	// Worsened are those for which it got worse.
	Worsened policy.Set
	// Started are the agents that are ready for the first time on a new node.
	Started policy.Set

	// goneUnready are the agents that were not ready on a node that is now deleted.
	goneUnready policy.Set
	podOnly     bool
	keptRoom    bool
	// flipped is the DaemonSet whose pod changed, if it turned ready or unready on the node.
	flipped types.NamespacedName
}

// PodOnly reports whether a DaemonSet's pod changed, and nothing of the node.
func (c Change) PodOnly() bool { return c.podOnly }

// KeptRoom reports whether the room that the node keeps for DaemonSets has changed.
func (c Change) KeptRoom() bool { return c.keptRoom }

// Concerns reports whether the change may alter the node's Access for a pod with these needs, or removes a node that it waited for.
func (c Change) Concerns(needed needs.Needs) bool {
	return c.Improved.Union(c.Worsened).Union(c.goneUnready).Overlaps(needed.Agents) ||
		slices.Contains(needed.DaemonSets, c.flipped) || (needed.BeyondAgents() && !c.podOnly)
}

// Listener is told of a change once the Tracker's answers include it. It is
// called with no lock held, from several goroutines.
type Listener interface {
	NodeChanged(Change)
	DaemonSetsChanged()
}

// Tracker indexes the verdict on every agent and node. Give it what exists,
// call Start, and then give it changes. It is safe for concurrent use.
type Tracker struct {
	policy   *policy.Policy
	clock    clock.Clock
	listener Listener
	bell     deadline.Bell

	mu      sync.RWMutex
	started bool
	// watchingSince is when Start was called. It is zero after StartFromTimestamps, which goes by the objects' timestamps.
	watchingSince time.Time
	nodes         map[string]*node
	daemonSets    map[types.NamespacedName]*daemonSet
	// members are each agent's DaemonSets, and agentSets those of all agents, sorted by name.
	members   [][]*daemonSet
	agentSets []*daemonSet
	// guessed are each inferred agent's DaemonSets, sorted by name. services are the node-local Services, by namespace.
	guessed        [][]*daemonSet
	services       map[string][]*corev1.Service
	runtimeClasses map[string]*nodev1.RuntimeClass
	inferences     atomic.Pointer[needs.Inferences]
	// overrides are in force, and overrideEnds is when the first of them ends.
	overrides    []policy.Override
	overrideEnds time.Time
	// static has a made-up DaemonSet for each known agent that runs as static pods.
	static map[types.NamespacedName]*daemonSet
	// settlingSets are the DaemonSets that are in no agent, but whose preset's minReady applies if an annotation names them.
	settlingSets []*daemonSet
	// closedCount is the number of nodes that are closed for each agent, and excludedCount those of them where it does not run.
	closedCount, excludedCount []int
	judgedCount                int
	census                     map[daemonSetID]*census
	// namespaces has each namespace's labels.
	namespaces map[string]map[string]string
	// awaitingPod are the DaemonSets that have no pod, and are due on no node.
	awaitingPod sets.Set[*daemonSet]
	// daemonSetDeadlines end a deleted DaemonSet's absenceTime, and the creationTime of one that has no pod.
	daemonSetDeadlines deadline.Queue[types.NamespacedName]
	daemonSetsChanged  bool
	// closedNodes are closed for at least one agent. unreadyNodes leaves out those that are closed only because an agent is Excluded.
	closedNodes, unreadyNodes, keepingRoom *nodeSet
	deadlines, roomDeadlines               deadline.Queue[string]
	changes                                []Change
}

// NewTracker returns an empty Tracker. The listener may be nil.
func NewTracker(p *policy.Policy, clk clock.Clock, listener Listener) *Tracker {
	t := &Tracker{
		guessed:        make([][]*daemonSet, len(p.Agents)),
		services:       map[string][]*corev1.Service{},
		runtimeClasses: map[string]*nodev1.RuntimeClass{},
		static:         map[types.NamespacedName]*daemonSet{},
		policy:         p, clock: clk, listener: listener, bell: deadline.NewBell(),
		nodes:         map[string]*node{},
		daemonSets:    map[types.NamespacedName]*daemonSet{},
		members:       make([][]*daemonSet, len(p.Agents)),
		census:        map[daemonSetID]*census{},
		namespaces:    map[string]map[string]string{},
		awaitingPod:   sets.New[*daemonSet](),
		closedNodes:   newNodeSet(),
		unreadyNodes:  newNodeSet(),
		excludedCount: make([]int, len(p.Agents)),
		keepingRoom:   newNodeSet(),
		closedCount:   make([]int, len(p.Agents)),
	}
	t.inferences.Store(&needs.Inferences{})
	return t
}

// Start makes the first verdicts. It is the only time at which the objects' own timestamps are trusted.
func (t *Tracker) Start() { t.start(false) }

// StartFromTimestamps is like Start, but infers from timestamps the verdicts of a scheduler that has been watching all along.
// Only a caller that binds nothing may use it.
func (t *Tracker) StartFromTimestamps() { t.start(true) }

func (t *Tracker) start(fromTimestamps bool) {
	t.update(func(m moment) {
		t.started, m.atStart, m.fromTimestamps = true, true, fromTimestamps
		if !fromTimestamps {
			t.watchingSince = m.now
		}
		for _, ds := range t.daemonSets {
			t.weigh(ds, m, true)
		}
		t.assignAgents()
		t.daemonSetsChanged = true
		for _, n := range t.nodes {
			if n.object != nil {
				t.evaluate(n, t.policy.All(), m)
				t.keepRoomAtStart(n, m, anyDaemonSet)
			}
		}
	})
}

// Tick applies the time that has passed, and returns when to call it again.
func (t *Tracker) Tick() (next time.Time) {
	t.update(func(m moment) {
		for _, name := range t.daemonSetDeadlines.PopDue(m.now) {
			if ds := t.daemonSets[name]; ds.deleted {
				t.replaceDaemonSet(ds, nil, m)
			} else {
				t.reviewStanding(ds, m)
			}
		}
		if !t.overrideEnds.IsZero() && !m.now.Before(t.overrideEnds) {
			t.setOverrides(t.overrides, m)
		}
		for _, name := range t.deadlines.PopDue(m.now) {
			t.evaluate(t.nodes[name], t.policy.All(), m)
		}
		for _, name := range t.roomDeadlines.PopDue(m.now) {
			t.noteRoom(t.nodes[name], m, false)
		}
		next = t.nextDeadline()
	})
	return next
}

func (t *Tracker) nextDeadline() time.Time {
	return deadline.Earliest(deadline.Earliest(t.daemonSetDeadlines.Next(), t.overrideEnds), deadline.Earliest(t.deadlines.Next(), t.roomDeadlines.Next()))
}

// SetNode adds or updates a node.
func (t *Tracker) SetNode(object *corev1.Node) {
	t.update(func(m moment) {
		n := t.node(object.Name)
		old := n.object
		if old != nil && sameToAgents(old, object) {
			n.setNode(object, t.policy, m.now)
			// A readyWhen condition or expression can read fields that sameToAgents does not compare.
			m.podOnly = true
			if !t.policy.ReadingNodes().IsEmpty() {
				t.evaluate(n, t.policy.ReadingNodes().Union(t.policy.Guesses()), m)
			}
			if !sameSize(old, object) {
				t.keepRoomAfterChange(n, old, m)
			}
			return
		}
		if n.object != nil && n.object.UID != object.UID {
			t.forget(n)
		}
		if n.object == nil && t.started {
			n.starting, n.neverReady = t.policy.All(), t.policy.All()
		}
		n.setNode(object, t.policy, m.now)
		t.evaluate(n, t.policy.All(), m)
		t.notePodsDue(n, m)
		if old == nil || old.UID != object.UID {
			t.keepRoomAtStart(n, m, anyDaemonSet)
		} else {
			t.keepRoomAfterChange(n, old, m)
		}
	})
}

// DeleteNode removes a node.
func (t *Tracker) DeleteNode(object *corev1.Node) {
	t.update(func(moment) {
		n := t.node(object.Name)
		t.forget(n)
		t.dropIfEmpty(n)
	})
}

// SetCSINode adds or updates a CSINode.
func (t *Tracker) SetCSINode(object *storagev1.CSINode) { t.setCSINode(object.Name, object) }

// DeleteCSINode removes a CSINode.
func (t *Tracker) DeleteCSINode(object *storagev1.CSINode) { t.setCSINode(object.Name, nil) }

func (t *Tracker) setCSINode(name string, object *storagev1.CSINode) {
	t.update(func(m moment) {
		n := t.node(name)
		n.csiNode = object
		t.evaluate(n, t.policy.All(), m)
		t.dropIfEmpty(n)
	})
}

// SetPod adds or updates a pod that has not finished; old is nil if it is new.
// Pods that no DaemonSet controls, and no signal selects, cost no lock.
func (t *Tracker) SetPod(old, pod *corev1.Pod) {
	t.setSignalPod(old, pod)
	t.setStaticPod(old, pod)
	was, is := placeOf(old), placeOf(pod)
	if was.node == "" && is.node == "" {
		return
	}
	t.update(func(m moment) {
		if was.node != "" && was != is {
			t.changeDaemon(was, old, m, func(n *node) { deletePod(n.daemons, was.id, was.pod) })
			t.countPod(was, old, -1, m)
		}
		if is.node != "" && was != is {
			t.countPod(is, pod, +1, m)
		}
		var leaving *corev1.Pod
		if was == is && old.DeletionTimestamp == nil && pod.DeletionTimestamp != nil {
			leaving = pod
		}
		if is.node != "" {
			t.changeDaemon(is, leaving, m, func(n *node) { setPod(&n.daemons, is.id, pod) })
		}
	})
}

// DeletePod removes a pod.
func (t *Tracker) DeletePod(pod *corev1.Pod) { t.SetPod(pod, nil) }

// changeDaemon applies a change to one DaemonSet's pods on one node. leaving is the pod that is deleted or starts terminating, if any.
func (t *Tracker) changeDaemon(at place, leaving *corev1.Pod, m moment, change func(*node)) {
	n, ds := t.node(at.node), t.daemonSets[at.daemonSet]
	wasReady := n.daemons[at.id].isReady()
	change(n)
	var agents policy.Set
	if ds != nil {
		agents = ds.agents.Union(ds.guessedBy)
	}
	m.podOnly = true
	announced := t.evaluate(n, agents, m)
	if announced != nil && wasReady != n.daemons[at.id].isReady() {
		announced.flipped = at.daemonSet
	}
	switch {
	case ds == nil || ds.id != at.id:
	case leaving != nil && leaving.Spec.NodeName != "":
		t.keepRoomForReplacement(n, ds, leaving, m)
	default:
		t.reviewClaim(n, ds, m, false)
	}
	t.dropIfEmpty(n)
}

// place is where a DaemonSet's pod is, or is meant to go. It is zero for other pods.
type place struct {
	node      string
	daemonSet types.NamespacedName
	id        daemonSetID
	pod       types.UID
}

func placeOf(pod *corev1.Pod) place {
	if pod == nil {
		return place{}
	}
	owner := needs.DaemonSetOf(pod)
	if owner == nil {
		return place{}
	}
	node, err := daemonutil.GetTargetNodeName(pod)
	if err != nil {
		return place{}
	}
	return place{node, types.NamespacedName{Namespace: pod.Namespace, Name: owner.Name}, newDaemonSetID(pod.Namespace, owner.UID), pod.UID}
}

// update runs change under the lock, and announces its results outside it.
func (t *Tracker) update(change func(moment)) {
	t.mu.Lock()
	next := t.nextDeadline()
	change(moment{now: t.clock.Now()})
	changes, daemonSetsChanged := t.changes, t.daemonSetsChanged
	t.changes, t.daemonSetsChanged = nil, false
	if !next.Equal(t.nextDeadline()) {
		t.bell.Ring()
	}
	t.mu.Unlock()

	if t.listener == nil {
		return
	}
	for _, c := range changes {
		t.listener.NodeChanged(c)
	}
	if daemonSetsChanged {
		t.listener.DaemonSetsChanged()
	}
}
