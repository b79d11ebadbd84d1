package upstream

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	schedqueue "k8s.io/kubernetes/pkg/scheduler/backend/queue"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// Fault: the end of a wait in Permit is reported as a pod's deletion, which retries every pod that lacks room. It costs only time.
// Ends with: no version yet. 1.38 has it too.

// The framework sends no event for a pod that someone else has bound meanwhile.
const endedHoldLifetime = time.Minute

// TuneQueue wraps the queue of a scheduler that has not started.
func TuneQueue(ctx context.Context, sched *scheduler.Scheduler, ended *EndedHolds) error {
	inner, err := withBindFilter(ctx, sched)
	if err != nil {
		return err
	}
	sched.SchedulingQueue = holdFilter{inner, ended}
	return nil
}

// EndedHolds are those whose end the queue is about to hear of. The framework
// reports each as a pod's deletion, which sends every pod that lacks room anywhere
// through the scheduler again, although the room is on a node that is not ready.
type EndedHolds struct{ spared *utilcache.Expiring }

// NewEndedHolds returns an empty set.
func NewEndedHolds() *EndedHolds { return &EndedHolds{utilcache.NewExpiring()} }

// Spare keeps the end of one hold from waking the pods that spared picks. The pod
// must be the very object that the framework assumed. On nil it does nothing.
func (e *EndedHolds) Spare(assumed *corev1.Pod, spared func(*corev1.Pod) bool) {
	if e != nil {
		e.spared.Set(assumed, spared, endedHoldLifetime)
	}
}

func (e *EndedHolds) take(assumed *corev1.Pod) func(*corev1.Pod) bool {
	found, _ := e.spared.Get(assumed)
	e.spared.Delete(assumed)
	spared, _ := found.(func(*corev1.Pod) bool)
	return spared
}

type holdFilter struct {
	schedqueue.SchedulingQueue
	ended *EndedHolds
}

func (q holdFilter) MoveAllToActiveOrBackoffQueue(logger klog.Logger, event fwk.ClusterEvent, oldObj, newObj any, check schedqueue.PreEnqueueCheck) {
	if deleted, isPod := oldObj.(*corev1.Pod); isPod && event == framework.EventAssignedPodDelete {
		if spared, given := q.ended.take(deleted), check; spared != nil {
			check = func(pod *corev1.Pod) bool { return !spared(pod) && (given == nil || given(pod)) }
		}
	}
	q.SchedulingQueue.MoveAllToActiveOrBackoffQueue(logger, event, oldObj, newObj, check)
}
