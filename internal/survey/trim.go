package survey

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/policy"
)

// The functions in this file return new objects, so that the list page that held the original can be freed.

func identity(meta *metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: meta.Namespace, Name: meta.Name, UID: meta.UID, CreationTimestamp: meta.CreationTimestamp}
}

// trimNamespace drops only the managed fields, since an expression may read any other.
func trimNamespace(namespace *corev1.Namespace) *corev1.Namespace {
	trimmed := *namespace
	trimmed.ManagedFields = nil
	return &trimmed
}

func trimNode(node *corev1.Node, p *policy.Policy) *corev1.Node {
	if !p.ReadingNodes().IsEmpty() {
		// An expression may read any field.
		whole := *node
		whole.ManagedFields = nil
		return &whole
	}
	trimmed := &corev1.Node{ObjectMeta: identity(&node.ObjectMeta)}
	trimmed.Labels, trimmed.Spec.Taints, trimmed.Spec.Unschedulable = node.Labels, node.Spec.Taints, node.Spec.Unschedulable
	trimmed.Annotations, trimmed.Status.NodeInfo.KubeletVersion = node.Annotations, node.Status.NodeInfo.KubeletVersion
	trimmed.Status.Allocatable = node.Status.Allocatable
	trimmed.Status.Conditions, trimmed.Status.RuntimeHandlers = []corev1.NodeCondition{kube.NodeReadyCondition(node)}, node.Status.RuntimeHandlers
	return trimmed
}

func trimCSINode(node *storagev1.CSINode) *storagev1.CSINode {
	trimmed := &storagev1.CSINode{ObjectMeta: identity(&node.ObjectMeta), Spec: node.Spec}
	trimmed.OwnerReferences = node.OwnerReferences
	return trimmed
}

func trimDaemonPod(pod *corev1.Pod) *corev1.Pod {
	trimmed := &corev1.Pod{ObjectMeta: identity(&pod.ObjectMeta)}
	trimmed.OwnerReferences, trimmed.Labels = pod.OwnerReferences, pod.Labels
	if kube.IsMirror(pod) {
		trimmed.Annotations = pod.Annotations
	}
	trimmed.DeletionTimestamp, trimmed.DeletionGracePeriodSeconds = pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds
	trimmed.Spec.NodeName, trimmed.Spec.ReadinessGates = pod.Spec.NodeName, pod.Spec.ReadinessGates
	// HostNetwork stands in for every kind of host access, since readers only call policy.HasHostAccess.
	trimmed.Spec.HostNetwork = policy.HasHostAccess(&pod.Spec)
	kept := []corev1.PodConditionType{corev1.PodReady, corev1.ContainersReady}
	if pod.Spec.NodeName == "" {
		// An unbound pod's affinity names its node, and PodScheduled says why it is not there.
		trimmed.Spec.Affinity, kept = pod.Spec.Affinity, []corev1.PodConditionType{corev1.PodScheduled}
	}
	trimmed.Status = corev1.PodStatus{
		Phase: pod.Status.Phase, StartTime: pod.Status.StartTime,
		Conditions:        slices.Clone(slices.DeleteFunc(slices.Clone(pod.Status.Conditions), func(c corev1.PodCondition) bool { return !slices.Contains(kept, c.Type) })),
		ContainerStatuses: trimContainers(kube.LiveContainers(pod)),
	}
	return trimmed
}

func trimContainers(containers []corev1.ContainerStatus) []corev1.ContainerStatus {
	trimmed := make([]corev1.ContainerStatus, len(containers))
	for i := range containers {
		c := &containers[i]
		trimmed[i] = corev1.ContainerStatus{State: c.State, RestartCount: c.RestartCount}
		if last := c.LastTerminationState.Terminated; last != nil {
			trimmed[i].LastTerminationState.Terminated = &corev1.ContainerStateTerminated{FinishedAt: last.FinishedAt}
		}
	}
	return trimmed
}
