//go:build !k8s134

package upstream

import (
	"context"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/scheduler"
	schedqueue "k8s.io/kubernetes/pkg/scheduler/backend/queue"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
)

// Fault: each bind makes the queue go through all unschedulable pods. It costs only time.
// Ends with: no version yet. 1.34 does not have it, and 1.38 does.

// maxUnsent limits bindFilter.unsent. It is more than the binds that usually happen during one scheduling cycle.
const maxUnsent = 256

// bindListeners are the plugins whose rejection another pod's bind can undo.
var bindListeners = []string{names.InterPodAffinity, names.PodTopologySpread}

// bindFilter keeps the queue from going through every unschedulable pod for
// each bind, when only those that bindListeners rejected can gain by it.
type bindFilter struct {
	schedqueue.SchedulingQueue
	// covered says whether the caller itself retries a pod after a bind, and whether it has done so since the cycle's snapshot.
	covered func(*framework.QueuedPodInfo) (follows, sinceSnapshot bool)

	// mu is taken before the queue's own lock.
	mu        sync.Mutex
	listening sets.Set[types.UID]
	// unsent are the binds that the queue has not been told of since its present cycle began.
	// They are kept because one of bindListeners may yet reject that cycle's pod.
	unsent []*corev1.Pod
	cycle  int64
}

// WithBindFilter returns the scheduler's queue wrapped in a bindFilter, or unwrapped if other plugins or gangs wait for binds.
func WithBindFilter(ctx context.Context, sched *scheduler.Scheduler, covered func(*framework.QueuedPodInfo) (bool, bool)) (schedqueue.SchedulingQueue, error) {
	if utilfeature.DefaultFeatureGate.Enabled(features.GenericWorkload) {
		return sched.SchedulingQueue, nil
	}
	for _, profile := range sched.Profiles {
		for _, plugin := range profile.EnqueueExtensions() {
			events, err := plugin.EventsToRegister(ctx)
			if err != nil {
				return nil, err
			}
			if slices.ContainsFunc(events, coversBinds) && !slices.Contains(bindListeners, plugin.Name()) {
				klog.FromContext(ctx).Info("Each bind costs a pass over all unschedulable pods, since a plugin waits for binds", "plugin", plugin.Name())
				return sched.SchedulingQueue, nil
			}
		}
	}
	return &bindFilter{SchedulingQueue: sched.SchedulingQueue, covered: covered, listening: sets.New[types.UID]()}, nil
}

func coversBinds(e fwk.ClusterEventWithHint) bool {
	return e.Event.ActionType&fwk.Add != 0 && slices.Contains([]fwk.EventResource{fwk.Pod, fwk.AssignedPod, fwk.WildCard}, e.Event.Resource)
}

func (q *bindFilter) MoveAllToActiveOrBackoffQueue(logger klog.Logger, event fwk.ClusterEvent, oldObj, newObj any, check schedqueue.PreEnqueueCheck) {
	bound, isPod := newObj.(*corev1.Pod)
	if !isPod || event != framework.EventAssignedPodAdd || check != nil {
		q.SchedulingQueue.MoveAllToActiveOrBackoffQueue(logger, event, oldObj, newObj, check)
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.listening) > 0 {
		q.send(logger, bound)
		return
	}
	if cycle := q.SchedulingCycle(); cycle != q.cycle {
		q.cycle, q.unsent = cycle, nil
	}
	if len(q.unsent) < maxUnsent {
		q.unsent = append(q.unsent, bound)
	}
}

// send passes a bind to the queue, for the listening pods only. It forgets those that are no longer unschedulable.
func (q *bindFilter) send(logger klog.Logger, bound *corev1.Pod) {
	remaining := make(sets.Set[types.UID], len(q.listening))
	q.SchedulingQueue.MoveAllToActiveOrBackoffQueue(logger, framework.EventAssignedPodAdd, nil, bound, func(pod *corev1.Pod) bool {
		if !q.listening.Has(pod.UID) {
			return false
		}
		remaining.Insert(pod.UID)
		return true
	})
	q.listening = remaining
}

func (q *bindFilter) AddUnschedulablePodIfNotPresent(logger klog.Logger, info *framework.QueuedPodInfo, cycle int64) error {
	if !info.UnschedulablePlugins.HasAny(bindListeners...) {
		return q.SchedulingQueue.AddUnschedulablePodIfNotPresent(logger, info, cycle)
	}
	covered, sinceSnapshot := q.covered(info)
	if covered && sinceSnapshot {
		return q.SchedulingQueue.AddUnschedulablePodIfNotPresent(logger, info, cycle)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	// Send the missed binds while the pod is still in flight. The queue then checks them when it takes the pod back.
	switch {
	case cycle != q.cycle:
	case len(q.unsent) == maxUnsent:
		q.Activate(logger, map[string]*corev1.Pod{string(info.Pod.UID): info.Pod})
	default:
		for _, bound := range q.unsent {
			q.send(logger, bound)
		}
	}
	q.unsent = nil
	if !covered {
		q.listening.Insert(info.Pod.UID)
	}
	return q.SchedulingQueue.AddUnschedulablePodIfNotPresent(logger, info, cycle)
}
