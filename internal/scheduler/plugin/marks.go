package plugin

import (
	"context"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	schedutil "k8s.io/kubernetes/pkg/scheduler/util"
)

// concurrentMarks limits the writes in flight: enough to overlap with the next cycles, and too few to flood the API server.
const concurrentMarks = 4

// marks writes the condition of unschedulable pods in the background. The scheduling loop would otherwise wait for each write.
type marks struct {
	client kubernetes.Interface
	slots  chan struct{}
	// running has a channel under each pod's UID, which is closed once its write has ended.
	running sync.Map
}

func newMarks(client kubernetes.Interface) *marks {
	return &marks{client: client, slots: make(chan struct{}, concurrentMarks)}
}

// write patches the pod's condition in the background. It blocks only while all slots are taken.
func (m *marks) write(ctx context.Context, pod *corev1.Pod, condition *corev1.PodCondition) {
	status := pod.Status.DeepCopy()
	if !podutil.UpdatePodCondition(status, condition) {
		return
	}
	done := make(chan struct{})
	m.slots <- struct{}{}
	m.running.Store(pod.UID, done)
	go func() {
		if err := schedutil.PatchPodStatus(ctx, m.client, pod.Name, pod.Namespace, &pod.Status, status); err != nil {
			klog.FromContext(ctx).Error(err, "Error updating pod", "pod", klog.KObj(pod))
		}
		m.running.CompareAndDelete(pod.UID, done)
		close(done)
		<-m.slots
	}()
}

// await waits for the pod's write, if one is running. Call it before the pod's next cycle, or a late write could mark a bound pod unschedulable.
func (m *marks) await(pod *corev1.Pod) {
	if done, running := m.running.Load(pod.UID); running {
		<-done.(chan struct{})
	}
}
