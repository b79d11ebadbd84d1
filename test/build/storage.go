package build

import (
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var (
	oneGi = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}
	once  = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
)

// StorageClass waits for its first consumer.
func StorageClass(name, provisioner string, isDefault bool) *storagev1.StorageClass {
	class := &storagev1.StorageClass{
		ObjectMeta:        metav1.ObjectMeta{Name: name},
		Provisioner:       provisioner,
		VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}
	if isDefault {
		class.Annotations = map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}
	}
	return class
}

// Claim is unbound. A nil class means the default one.
func Claim(name string, class *string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{
		ObjectMeta: meta(name),
		Spec:       corev1.PersistentVolumeClaimSpec{StorageClassName: class, AccessModes: once, Resources: corev1.VolumeResourceRequirements{Requests: oneGi}},
	}
}

// BoundClaim returns a claim and its volume, of the same name.
func BoundClaim(name string, source corev1.PersistentVolumeSource) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	claim := Claim(name, new(""))
	claim.Spec.VolumeName = claim.Name
	claim.Annotations = map[string]string{"pv.kubernetes.io/bind-completed": "yes"}
	return claim, Volume(claim.Name, claim, source)
}

// Disk returns a bound claim and its volume, which a driver attaches. With a zone, it can be used only there.
func Disk(name, driver, zone string) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	claim, volume := BoundClaim(name, CSI(driver))
	volume.Name += zone
	claim.Spec.VolumeName, volume.Spec.CSI.VolumeHandle = volume.Name, volume.Name
	if zone != "" {
		volume.Spec.NodeAffinity = &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelTopologyZone, Operator: corev1.NodeSelectorOpIn, Values: []string{zone}}},
		}}}}
	}
	return claim, volume
}

// DiskForOnePod is a Disk that is ReadWriteOncePod.
func DiskForOnePod(name, driver, zone string) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume) {
	claim, volume := Disk(name, driver, zone)
	claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOncePod}
	volume.Spec.AccessModes = claim.Spec.AccessModes
	return claim, volume
}

// Volume is reserved for the claim.
func Volume(name string, claim *corev1.PersistentVolumeClaim, source corev1.PersistentVolumeSource) *corev1.PersistentVolume {
	volume := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeSpec{
			Capacity: oneGi, AccessModes: once, PersistentVolumeSource: source,
			ClaimRef: &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
		},
	}
	if claim.Spec.StorageClassName != nil {
		volume.Spec.StorageClassName = *claim.Spec.StorageClassName
	}
	return volume
}

// CSI is a volume of the driver.
func CSI(driver string) corev1.PersistentVolumeSource {
	return corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: "handle"}}
}

// Ephemeral is a generic ephemeral volume. A nil class means the default one.
func Ephemeral(class *string) corev1.VolumeSource {
	return corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{
		VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{Spec: Claim("", class).Spec},
	}}
}

// Namespace takes its labels as key, value, key, value.
func Namespace(name string, labels ...string) *corev1.Namespace {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}
	for i := 0; i < len(labels); i += 2 {
		metav1.SetMetaDataLabel(&namespace.ObjectMeta, labels[i], labels[i+1])
	}
	return namespace
}

// NamespaceAt enforces a Pod Security level.
func NamespaceAt(level, name string) *corev1.Namespace {
	return Namespace(name, "pod-security.kubernetes.io/enforce", level)
}
