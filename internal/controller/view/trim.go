package view

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/stuck"
)

// trim shrinks an object for the cache. Bound pods take most of the memory, so it notes their requests and needs, and drops most fields.
func (v *View) trim(object any) (any, error) {
	switch o := object.(type) {
	case *corev1.Pod:
		if o.Spec.NodeName != "" && len(o.Spec.Containers) > 0 {
			v.workloads.note(o.UID, v.workloadOf(o))
			return v.trimBound(o), nil
		}
	case *corev1.Node:
		if !slices.ContainsFunc(v.profiles, func(p *profile) bool { return !p.policy.ReadingNodes().IsEmpty() }) {
			o.Status.Images = nil
		}
	case *corev1.PersistentVolume:
		return needs.TrimVolume(o), nil
	case *corev1.PersistentVolumeClaim:
		return needs.TrimClaim(o), nil
	}
	if meta, hasMeta := object.(metav1.Object); hasMeta {
		meta.SetManagedFields(nil)
	}
	return object, nil
}

// trimBound returns a copy with the times at which the pod's sandbox and containers started.
// For a pod that may be an agent's, it also keeps all that a verdict depends on.
func (v *View) trimBound(pod *corev1.Pod) *corev1.Pod {
	trimmed := stuck.Trim(pod)
	trimmed.CreationTimestamp, trimmed.DeletionTimestamp, trimmed.DeletionGracePeriodSeconds = pod.CreationTimestamp, pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds
	if kube.IsMirror(pod) {
		trimmed.Annotations = pod.Annotations
	}
	isAgent := needs.DaemonSetOf(pod) != nil || kube.IsMirror(pod) || slices.ContainsFunc(v.profiles, func(p *profile) bool { return !p.policy.SignalledBy(pod).IsEmpty() })
	if isAgent {
		trimmed.Labels, trimmed.Spec.ReadinessGates = pod.Labels, pod.Spec.ReadinessGates
		// HostNetwork stands for every kind of host access, since the Tracker only asks whether the pod has any.
		trimmed.Spec.HostNetwork = policy.HasHostAccess(&pod.Spec)
		trimmed.Status.Phase, trimmed.Status.StartTime, trimmed.Status.Conditions = pod.Status.Phase, pod.Status.StartTime, pod.Status.Conditions
	} else if _, sandbox := podutil.GetPodCondition(&pod.Status, corev1.PodReadyToStartContainers); sandbox != nil {
		trimmed.Status.Conditions = []corev1.PodCondition{*sandbox}
	}
	trimmed.Status.InitContainerStatuses, trimmed.Status.ContainerStatuses = trimContainers(pod.Status.InitContainerStatuses), trimContainers(pod.Status.ContainerStatuses)
	return trimmed
}

func trimContainers(containers []corev1.ContainerStatus) []corev1.ContainerStatus {
	trimmed := make([]corev1.ContainerStatus, len(containers))
	for i, c := range containers {
		trimmed[i] = corev1.ContainerStatus{Name: c.Name, State: c.State, LastTerminationState: c.LastTerminationState, Ready: c.Ready, RestartCount: c.RestartCount}
	}
	return trimmed
}
