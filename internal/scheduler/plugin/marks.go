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

// concurrentMarks keeps the API server busy while the next cycles run, and is no burst to it.
const concurrentMarks = 4

// marks writes the condition of unschedulable pods beside the scheduling loop, which would otherwise wait for each write.
type marks struct {
	client kubernetes.Interface
	slots  chan struct{}
	// running has a channel under each pod's UID, which is closed once its write has ended.
	running sync.Map
}

func newMarks(client kubernetes.Interface) *marks {
	return &marks{client: client, slots: make(chan struct{}, concurrentMarks)}
}

// write blocks only while all slots are taken.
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

// await comes before a pod's next cycle. A late write would mark it unschedulable after its binding.
func (m *marks) await(pod *corev1.Pod) {
	if done, running := m.running.Load(pod.UID); running {
		<-done.(chan struct{})
	}
}
