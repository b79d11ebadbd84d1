// Package fit makes two kinds of decision, from their arguments alone: may this
// pod be held, and does it fit on this node?
package fit

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	schedutil "k8s.io/kubernetes/pkg/scheduler/util"
	"k8s.io/utils/ptr"

	"github.com/daemongate/daemongate/internal/kube"
)

const coschedulingLabel = "scheduling.x-k8s.io/pod-group"

// CanHold reports whether the pod's placement depends only on one node's labels, taints and resources. No filter or score runs
// when a held pod is released, and a Room can check only those again. So even preferred pod affinity or soft spread rules out a hold.
func CanHold(pod *corev1.Pod) bool {
	affinity := ptr.Deref(pod.Spec.Affinity, corev1.Affinity{})
	return !InGang(pod) && !HasOwnClaims(pod) && pod.Status.NominatedNodeName == "" && len(schedutil.GetHostPorts(pod)) == 0 &&
		len(pod.Spec.TopologySpreadConstraints) == 0 && affinity.PodAffinity == nil && affinity.PodAntiAffinity == nil
}

// HasOwnClaims reports whether the pod's fit depends on its devices or volumes.
func HasOwnClaims(pod *corev1.Pod) bool {
	return len(pod.Spec.ResourceClaims) > 0 || slices.ContainsFunc(pod.Spec.Volumes, isScheduled)
}

// InGang reports whether the pod is bound only together with others.
func InGang(pod *corev1.Pod) bool {
	return pod.Labels[coschedulingLabel] != "" || kube.InPodGroup(pod)
}

// isScheduled reports whether a scheduler's filter may look at the volume. It is true for any kind that is not listed here.
func isScheduled(v corev1.Volume) bool {
	return v.ConfigMap == nil && v.Secret == nil && v.Projected == nil && v.DownwardAPI == nil &&
		v.EmptyDir == nil && v.HostPath == nil && v.Image == nil && v.NFS == nil && v.CSI == nil
}
