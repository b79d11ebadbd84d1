package upstream

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/daemongate/daemongate/internal/kube"
)

// Fault: the snapshot's total of claims in use loses those of a Node that is deleted and made again
// between two cycles. Each node's own count stays right.
// Ends with: no version yet. 1.38 has it too.

// HasMiscountedClaim reports whether a ReadWriteOncePod claim of the pod is in use, although the snapshot's total says not.
func HasMiscountedClaim(handle kube.Handle, claims corelisters.PersistentVolumeClaimLister, pod *corev1.Pod, nodes []fwk.NodeInfo) bool {
	return slices.ContainsFunc(ExclusiveClaims(claims, pod), func(name string) bool {
		key := framework.GetNamespacedName(pod.Namespace, name)
		return !handle.SnapshotSharedLister().StorageInfos().IsPVCUsedByPods(key) &&
			slices.ContainsFunc(nodes, func(info fwk.NodeInfo) bool { return info.GetPVCRefCounts()[key] > 0 })
	})
}

// ExclusiveClaims returns the names of the pod's ReadWriteOncePod claims.
func ExclusiveClaims(claims corelisters.PersistentVolumeClaimLister, pod *corev1.Pod) (names []string) {
	for i := range pod.Spec.Volumes {
		source := pod.Spec.Volumes[i].PersistentVolumeClaim
		if source == nil {
			continue
		}
		claim, err := claims.PersistentVolumeClaims(pod.Namespace).Get(source.ClaimName)
		if err == nil && slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteOncePod) {
			names = append(names, claim.Name)
		}
	}
	return names
}
