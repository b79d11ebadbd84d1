package observer

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

func claimsOf(pod *corev1.Pod) (keys []string) {
	for i := range pod.Spec.Volumes {
		if v := &pod.Spec.Volumes[i]; v.PersistentVolumeClaim != nil {
			keys = append(keys, pod.Namespace+"/"+v.PersistentVolumeClaim.ClaimName)
		} else if v.Ephemeral != nil {
			keys = append(keys, keyOf(pod)+"-"+v.Name)
		}
	}
	return keys
}

// volumeOf returns the claim's volume, or nil if the claim is missing or unbound.
func (w *world) volumeOf(key string) *corev1.PersistentVolume {
	if claim := w.claims[key]; claim != nil {
		return w.volumes[claim.Spec.VolumeName]
	}
	return nil
}

func (w *world) claimsAreBound(pod *corev1.Pod) bool {
	return !slices.ContainsFunc(claimsOf(pod), func(key string) bool { return w.volumeOf(key) == nil })
}

func (w *world) canUseClaims(pod *corev1.Pod, node *corev1.Node) bool {
	for _, key := range claimsOf(pod) {
		claim, volume := w.claims[key], w.volumeOf(key)
		switch {
		case claim == nil || claim.DeletionTimestamp != nil:
			return false
		case volume != nil && volume.Spec.NodeAffinity != nil && !matchesNode(volume.Spec.NodeAffinity.Required, node):
			return false
		case slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteOncePod) && w.isInUse(key):
			return false
		}
	}
	return true
}

func (w *world) isInUse(claim string) bool {
	for pod := range w.boundPods {
		if slices.Contains(claimsOf(pod), claim) {
			return true
		}
	}
	return false
}

func (w *world) canAttach(pod *corev1.Pod, node *corev1.Node) bool {
	csiNode := w.csiNodes[node.Name]
	if csiNode == nil {
		return true
	}
	for _, driver := range csiNode.Spec.Drivers {
		if driver.Allocatable == nil || driver.Allocatable.Count == nil {
			continue
		}
		attached := sets.New[string]()
		for _, other := range w.bound[node.Name] {
			attached.Insert(w.handlesOf(other, driver.Name)...)
		}
		before := attached.Len()
		if after := attached.Insert(w.handlesOf(pod, driver.Name)...).Len(); after > max(before, int(*driver.Allocatable.Count)) {
			return false
		}
	}
	return true
}

func (w *world) handlesOf(pod *corev1.Pod, driver string) (handles []string) {
	for _, key := range claimsOf(pod) {
		if volume := w.volumeOf(key); volume != nil && volume.Spec.CSI != nil && volume.Spec.CSI.Driver == driver {
			handles = append(handles, volume.Spec.CSI.VolumeHandle)
		}
	}
	return handles
}
