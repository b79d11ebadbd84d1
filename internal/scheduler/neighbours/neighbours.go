// Package neighbours lets this scheduler share nodes with other schedulers. One event wakes them
// all, and none can see what another is about to bind. So this one yields:
//
//  1. Filter counts the pods that another scheduler has promised a node (promises.go).
//  2. PreBind waits a moment if another scheduler is likely to take the same room (wait.go).
//  3. It then checks room and devices against the newest objects (yield.go, devices.go).
//  4. A pod that has lost the room that it preempted for does not evict for it again (preemption.go).
package neighbours

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/daemongate/daemongate/internal/scheduler/metrics"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/room/fit"
	"github.com/daemongate/daemongate/internal/scheduler/caches"
)

// Scheduler is what Neighbours needs from our own scheduler.
type Scheduler interface {
	// Schedules reports whether the pod names one of its profiles.
	Schedules(*corev1.Pod) bool
	// Leads reports whether this replica is the leader.
	Leads() bool
	// Wake gives a queued pod a cycle.
	Wake(*corev1.Pod)
}

// Neighbours follows the pods of other schedulers. It is safe for concurrent use.
type Neighbours struct {
	scheduler Scheduler
	caches    *caches.Caches
	handle    kube.Handle
	promises  atomic.Pointer[Promises]

	mu     sync.Mutex
	rivals map[types.UID]*rival
	nodes  map[string]*node
	// lastMove is when another scheduler last bound or marked a pod, and devicesChanged when a device may last have come free.
	lastMove, devicesChanged time.Time

	// cleared are our pods that are being bound, and preemptors those that wait for their victims.
	cleared, preemptors map[types.UID]*corev1.Pod
	// turnedAway are our pods that were rejected for another scheduler's sake. They are woken when a promise ends.
	turnedAway map[types.UID]*corev1.Pod
	robbed     map[types.UID]robbery
	// putOff is when each of our pods began to wait for another scheduler to allocate devices.
	putOff map[types.UID]time.Time
}

// rival is a Pending pod of another scheduler.
type rival struct {
	pod *corev1.Pod
	ask fit.Ask
	// promised is the node that its scheduler has chosen for it, or "".
	promised string
	// woken is when the pod was created or its claim changed, either of which makes its scheduler try it. It is zero once that try has failed.
	woken time.Time
}

// node is a node's state as our event handlers have seen it.
type node struct {
	object *corev1.Node
	pods   int
	// changed is when the node last changed in a way that affects which pods fit it.
	changed time.Time
	// lastBind is the time of the last bind by us (true) and by another scheduler (false).
	lastBind map[bool]time.Time
}

// New returns Neighbours that track nothing until the handlers from Subscriptions are registered.
func New(scheduler Scheduler, informers *caches.Caches, handle kube.Handle) *Neighbours {
	n := &Neighbours{
		scheduler: scheduler, caches: informers, handle: handle, rivals: map[types.UID]*rival{}, nodes: map[string]*node{},
		cleared: map[types.UID]*corev1.Pod{}, preemptors: map[types.UID]*corev1.Pod{},
		turnedAway: map[types.UID]*corev1.Pod{}, putOff: map[types.UID]time.Time{}, robbed: map[types.UID]robbery{},
	}
	n.promises.Store(&Promises{})
	metrics.Register()
	return n
}

// count adds a race to the metric, on the leader only. A standby sees some of the same races.
func (n *Neighbours) count(outcome string) {
	if n.scheduler.Leads() {
		metrics.Races.WithLabelValues(outcome).Inc()
	}
}

// roomOn returns the node with these pods on it.
func (n *Neighbours) roomOn(node *corev1.Node, pods ...[]*corev1.Pod) *fit.Room {
	room := fit.NewRoom(node, n.caches.NamespaceLabels)
	room.Add(slices.Concat(pods...)...)
	return room
}

func without(pods []*corev1.Pod, pod *corev1.Pod) []*corev1.Pod {
	return slices.DeleteFunc(pods, func(other *corev1.Pod) bool { return other.UID == pod.UID })
}
