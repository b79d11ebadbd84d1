package needs

import (
	"cmp"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/ephemeral"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	csitranslation "k8s.io/csi-translation-lib"
	volumeutil "k8s.io/kubernetes/pkg/volume/util"
)

// anyDriver stands for the driver of a volume that cannot be looked up. Such a
// volume needs every CSI agent.
const anyDriver = "*"

var translator = csitranslation.New()

// ClaimName returns the name of the claim behind a volume, or "" if it has none.
func ClaimName(pod *corev1.Pod, volume *corev1.Volume) string {
	switch {
	case volume.PersistentVolumeClaim != nil:
		return volume.PersistentVolumeClaim.ClaimName
	case volume.Ephemeral != nil:
		return ephemeral.VolumeClaimName(pod, volume)
	}
	return ""
}

func (s *subject) usesDriver(driver string) (uses bool, rule string) {
	for i := range s.pod.Spec.Volumes {
		volume := &s.pod.Spec.Volumes[i]
		switch found, how := s.driverOf(volume); found {
		case driver:
			return true, fmt.Sprintf("volume %s uses %s %s", volume.Name, driver, how)
		case anyDriver:
			s.assumed = true
			return true, fmt.Sprintf("volume %s may use %s: %s", volume.Name, driver, how)
		}
	}
	return false, "no volume uses " + driver
}

func (s *subject) driverOf(volume *corev1.Volume) (driver, how string) {
	if volume.CSI != nil {
		return volume.CSI.Driver, "inline"
	}
	if translator.IsInlineMigratable(volume) {
		return migrated(nil, volume), "as a migrated in-tree volume"
	}
	name := ClaimName(s.pod, volume)
	if name == "" {
		return "", ""
	}
	claim, err := s.Claims.PersistentVolumeClaims(s.pod.Namespace).Get(name)
	if err != nil && volume.Ephemeral != nil && volume.Ephemeral.VolumeClaimTemplate != nil {
		template := volume.Ephemeral.VolumeClaimTemplate
		claim, err = &corev1.PersistentVolumeClaim{ObjectMeta: template.ObjectMeta, Spec: template.Spec}, nil
	}
	if err != nil {
		return anyDriver, "claim " + name + " is not known"
	}
	if claim.Spec.VolumeName != "" {
		return s.driverOfBound(claim)
	}
	return s.driverOfUnbound(claim)
}

func (s *subject) driverOfBound(claim *corev1.PersistentVolumeClaim) (driver, how string) {
	how = "through PersistentVolume " + claim.Spec.VolumeName
	volume, err := s.Volumes.Get(claim.Spec.VolumeName)
	switch {
	case err != nil:
		return anyDriver, "PersistentVolume " + claim.Spec.VolumeName + " is not known"
	case volume.Spec.CSI != nil:
		return volume.Spec.CSI.Driver, how
	case translator.IsPVMigratable(volume):
		return migrated(volume, nil), how
	}
	return "", ""
}

func (s *subject) driverOfUnbound(claim *corev1.PersistentVolumeClaim) (driver, how string) {
	if !storagehelpers.PersistentVolumeClaimHasClass(claim) {
		class, err := volumeutil.GetDefaultClass(s.StorageClasses)
		if err != nil || class == nil {
			return "", ""
		}
		return driverOfProvisioner(class.Provisioner), "through the default StorageClass " + class.Name
	}
	name := storagehelpers.GetPersistentVolumeClaimClass(claim)
	if name == "" {
		return "", ""
	}
	class, err := s.StorageClasses.Get(name)
	if err != nil {
		return anyDriver, "its StorageClass is not known"
	}
	return driverOfProvisioner(class.Provisioner), "through StorageClass " + name
}

func driverOfProvisioner(provisioner string) string {
	if !translator.IsMigratableIntreePluginByName(provisioner) {
		return provisioner
	}
	driver, _ := translator.GetCSINameFromInTreeName(provisioner)
	return cmp.Or(driver, anyDriver)
}

func migrated(persistent *corev1.PersistentVolume, inline *corev1.Volume) string {
	plugin, err := translator.GetInTreePluginNameFromSpec(persistent, inline)
	if err != nil {
		return anyDriver
	}
	return driverOfProvisioner(plugin)
}

// TrimVolume returns a copy with only the volume's driver, and where it can be used.
func TrimVolume(volume *corev1.PersistentVolume) *corev1.PersistentVolume {
	trimmed := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: volume.Name, ResourceVersion: volume.ResourceVersion}}
	trimmed.Spec.PersistentVolumeSource, trimmed.Spec.NodeAffinity = volume.Spec.PersistentVolumeSource, volume.Spec.NodeAffinity
	if volume.Spec.CSI != nil {
		trimmed.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: volume.Spec.CSI.Driver}
	}
	return trimmed
}

// TrimClaim returns a copy with only the claim's identity, its selected node, and what a Resolver reads.
func TrimClaim(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolumeClaim {
	trimmed := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{
		Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID, ResourceVersion: claim.ResourceVersion, CreationTimestamp: claim.CreationTimestamp,
	}}
	trimmed.Spec.VolumeName, trimmed.Spec.StorageClassName = claim.Spec.VolumeName, claim.Spec.StorageClassName
	if node, selected := claim.Annotations[storagehelpers.AnnSelectedNode]; selected {
		trimmed.Annotations = map[string]string{storagehelpers.AnnSelectedNode: node}
	}
	if class, old := claim.Annotations[corev1.BetaStorageClassAnnotation]; old {
		trimmed.Spec.StorageClassName = &class
	}
	return trimmed
}

// Bindings returns the volumes that are bound to the pod's claims, and the node for which a claim is being provisioned, if any.
func (l Listers) Bindings(pod *corev1.Pod) (volumes []*corev1.PersistentVolume, provisionedFor string) {
	for i := range pod.Spec.Volumes {
		claim, err := l.Claims.PersistentVolumeClaims(pod.Namespace).Get(ClaimName(pod, &pod.Spec.Volumes[i]))
		if err != nil {
			continue
		}
		if claim.Spec.VolumeName == "" {
			provisionedFor = cmp.Or(provisionedFor, claim.Annotations[storagehelpers.AnnSelectedNode])
		} else if volume, err := l.Volumes.Get(claim.Spec.VolumeName); err == nil {
			volumes = append(volumes, volume)
		}
	}
	return volumes, provisionedFor
}

// VolumeAffinities returns where each of the pod's bound volumes can be used.
func (l Listers) VolumeAffinities(pod *corev1.Pod) (required []*corev1.NodeSelector) {
	volumes, _ := l.Bindings(pod)
	for _, volume := range volumes {
		if volume.Spec.NodeAffinity != nil {
			required = append(required, volume.Spec.NodeAffinity.Required)
		}
	}
	return required
}
