package kube

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
)

// NodeReadyCondition returns the node's Ready condition, or the zero condition if the node has not reported.
func NodeReadyCondition(node *corev1.Node) corev1.NodeCondition {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition
		}
	}
	return corev1.NodeCondition{}
}

// LiveContainers returns a pod's containers and sidecars, and the init containers that have yet to succeed.
func LiveContainers(pod *corev1.Pod) []corev1.ContainerStatus {
	live := slices.DeleteFunc(slices.Clone(pod.Status.InitContainerStatuses), func(c corev1.ContainerStatus) bool {
		return c.State.Terminated != nil && c.State.Terminated.ExitCode == 0
	})
	return append(live, pod.Status.ContainerStatuses...)
}

// IsServing reports whether the pod is on a node, Ready, and not being deleted.
func IsServing(pod *corev1.Pod) bool {
	return pod.Spec.NodeName != "" && pod.DeletionTimestamp == nil && podutil.IsPodReady(pod)
}

// PodReadySince returns when the pod's Ready condition last changed, either way.
func PodReadySince(pod *corev1.Pod) time.Time {
	if ready := podutil.GetPodReadyCondition(pod.Status); ready != nil {
		return ready.LastTransitionTime.Time
	}
	return time.Time{}
}

// NodeReadySince returns when the node's Ready condition last changed, either way.
func NodeReadySince(node *corev1.Node) time.Time {
	return NodeReadyCondition(node).LastTransitionTime.Time
}

// SchedulerMessage returns what a scheduler last said of the pod.
func SchedulerMessage(pod *corev1.Pod) string {
	if _, scheduled := podutil.GetPodCondition(&pod.Status, corev1.PodScheduled); scheduled != nil {
		return scheduled.Message
	}
	return ""
}

// MountsFromHost reports whether one of the pod's hostPath volumes has this text in its path.
func MountsFromHost(spec *corev1.PodSpec, text string) bool {
	return slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool { return v.HostPath != nil && strings.Contains(v.HostPath.Path, text) })
}

// IsCSINodePlugin reports whether the pod can register a driver with the kubelet.
func IsCSINodePlugin(spec *corev1.PodSpec) bool { return MountsFromHost(spec, "/plugins_registry") }

// Compares reports whether the toleration's operator is Gt or Lt.
func Compares(toleration corev1.Toleration) bool {
	return toleration.Operator == "Gt" || toleration.Operator == "Lt"
}

// HasTaint reports whether the node has a taint with this key.
func HasTaint(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == key })
}

// IsMirror reports whether the pod stands for a static one.
func IsMirror(pod *corev1.Pod) bool {
	_, isMirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return isMirror
}
