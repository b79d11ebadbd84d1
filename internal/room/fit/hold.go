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

// CanHold reports whether the pod's place depends on nothing but one node's labels, taints and resources. No filter
// runs when a held pod is released, and those are what a Room can check again. Nor would a preference about other pods be weighed again.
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

// isScheduled is false for the kinds of volume that no filter looks at. A new kind is not among them.
func isScheduled(v corev1.Volume) bool {
	return v.ConfigMap == nil && v.Secret == nil && v.Projected == nil && v.DownwardAPI == nil &&
		v.EmptyDir == nil && v.HostPath == nil && v.Image == nil && v.NFS == nil && v.CSI == nil
}
