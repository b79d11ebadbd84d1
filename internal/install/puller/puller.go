// Package puller defines the pod that makes a kubelet pull images. Its containers can never start.
// The chart's admission policy pins this shape.
package puller

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// Name is a puller's app.kubernetes.io/name label, and the name of its ServiceAccount and PriorityClass.
	Name = "daemongate-prepull"
	// MaxImages limits one puller's images. It is small because a kubelet pulls all of them, even once the pod is deleted.
	MaxImages = 4
	// Lifetime limits a puller whose registry hangs. The kubelet enforces it too, in case no replica leads.
	Lifetime = 10 * time.Minute

	nameLabel = "app.kubernetes.io/name"
	// Selector picks all pullers.
	Selector = nameLabel + "=" + Name
)

// The reasons of the events on a node.
const (
	Started  = "PrepullStarted"
	Finished = "PrepullFinished"
)

// Is reports whether the pod is a puller.
func Is(pod *corev1.Pod) bool { return pod.Labels[nameLabel] == Name }

// New returns a puller for these images on the node. It is named after the node, so that two leaders cannot create one each.
func New(namespace string, node *corev1.Node, images []string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: "prepull-" + string(node.UID), Labels: map[string]string{nameLabel: Name},
			// Karpenter ignores a pod that its node owns, and Cluster Autoscaler one with this annotation.
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID, Controller: new(true)}},
			Annotations:     map[string]string{"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"},
		},
		Spec: corev1.PodSpec{
			// A kubelet pulls only once the sandbox is up, and this one needs no CNI.
			HostNetwork: true, NodeName: node.Name, Tolerations: []corev1.Toleration{{Operator: corev1.TolerationOpExists}},
			ServiceAccountName: Name, AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
			PriorityClassName: Name, RestartPolicy: corev1.RestartPolicyNever, TerminationGracePeriodSeconds: new(int64(0)),
			ActiveDeadlineSeconds: new(int64(Lifetime.Seconds())),
		},
	}
	for i, image := range images {
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{
			Name: fmt.Sprint("image-", i), Image: image, ImagePullPolicy: corev1.PullIfNotPresent,
			// Either of these stops the kubelet after the pull, before it creates the container.
			EnvFrom:         []corev1.EnvFromSource{{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "never-created"}}}},
			SecurityContext: &corev1.SecurityContext{RunAsNonRoot: new(true), RunAsUser: new(int64(0))},
		})
	}
	return pod
}
