//go:build k8s134

package upstream

import (
	"context"

	"k8s.io/kubernetes/pkg/scheduler"
	schedqueue "k8s.io/kubernetes/pkg/scheduler/backend/queue"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// WithBindFilter returns the queue unwrapped: in Kubernetes 1.34, a bind already retries only the pods that it concerns.
func WithBindFilter(_ context.Context, sched *scheduler.Scheduler, _ func(*framework.QueuedPodInfo) (bool, bool)) (schedqueue.SchedulingQueue, error) {
	return sched.SchedulingQueue, nil
}
