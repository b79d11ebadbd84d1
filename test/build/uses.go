package build

import (
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Mounts mounts a path of the node read-only.
func (b PodBuilder) Mounts(path string) PodBuilder { return b.mountFromHost(path, true) }

// Writes is Mounts for a directory that the pod fills.
func (b PodBuilder) Writes(path string) PodBuilder { return b.mountFromHost(path, false) }

func (b PodBuilder) mountFromHost(path string, readOnly bool) PodBuilder {
	name, main := fmt.Sprint("host-", len(b.Spec.Volumes)), &b.Spec.Containers[0]
	main.VolumeMounts = append(main.VolumeMounts, corev1.VolumeMount{Name: name, MountPath: "/" + name, ReadOnly: readOnly})
	return b.Volume(name, corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path}})
}

// Env sets a variable. The value "status.hostIP" comes from that field.
func (b PodBuilder) Env(name, value string) PodBuilder {
	variable := corev1.EnvVar{Name: name, Value: value}
	if value == "status.hostIP" {
		variable = corev1.EnvVar{Name: name, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: value}}}
	}
	b.Spec.Containers[0].Env = append(b.Spec.Containers[0].Env, variable)
	return b
}

// Seccomp gives the pod a Localhost profile.
func (b PodBuilder) Seccomp(profile string) PodBuilder {
	b.Spec.SecurityContext = &corev1.PodSecurityContext{SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeLocalhost, LocalhostProfile: &profile}}
	return b
}

// LocalService returns a Service of the DaemonSet's name that sends traffic to its pod on the same node.
func LocalService(ds *appsv1.DaemonSet) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: ds.Namespace, Name: ds.Name},
		Spec: corev1.ServiceSpec{
			Selector: ds.Spec.Selector.MatchLabels, Ports: []corev1.ServicePort{{Port: 4317}},
			InternalTrafficPolicy: new(corev1.ServiceInternalTrafficPolicyLocal),
		},
	}
}
