// Package placeholders is the pod that makes a closed node look full to Cluster Autoscaler, and the decisions on it.
// The autoscaler counts a Pending pod on the node that its status nominates. The chart's admission policy pins this shape.
package placeholders

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

const (
	// Namespace has all placeholders, and a ConfigMap of the same name with each node's Decision.
	Namespace = "daemongate-placeholders"
	// SchedulerName belongs to no scheduler, so that none counts a placeholder.
	SchedulerName = "daemongate-placeholder"
	// controllerLabel is the namespace of the controller that made a placeholder.
	controllerLabel = "daemongate.io/controller-namespace"
)

// Decision is what becomes of a closed node. It is a metric's label too.
type Decision string

// The decisions. See Decision.Explain for what each means.
const (
	Full    Decision = "Full"
	Partial Decision = "Partial"
	Lifted  Decision = "Lifted"
	Waiting Decision = "Waiting"
	Halted  Decision = "Halted"
	Error   Decision = "Error"
)

// Explain says what Cluster Autoscaler sees of the node, and why.
func (d Decision) Explain() string {
	return map[Decision]string{
		Full:    "Cluster Autoscaler sees the node as full, so it moves no pod there, and adds another for the pods that wait",
		Partial: "Cluster Autoscaler sees only the room for the pods that wait for the node",
		Lifted:  "Cluster Autoscaler sees the node as empty, so that it can remove it",
		Waiting: "Cluster Autoscaler adds no node in its place until one comes up for the group's other stuck nodes",
		Halted:  "Cluster Autoscaler adds no node in its place, because the one that it added last is stuck too",
		Error:   "its placeholder could not be written, so Cluster Autoscaler may count on the node",
	}[d]
}

// New returns the node's placeholder. It is named after the node, so that two leaders cannot create one each.
// If repels is set, the placeholder has an anti-affinity to all pods, which also keeps off those that request nothing.
func New(controllerNamespace string, node *corev1.Node, requests corev1.ResourceList, repels bool) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: Namespace, Name: "placeholder-" + string(node.UID),
			Labels:          map[string]string{"app.kubernetes.io/name": SchedulerName, controllerLabel: controllerNamespace},
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}},
		},
		Spec: corev1.PodSpec{
			// The API server binds no pod that has a gate.
			SchedulerName: SchedulerName, SchedulingGates: []corev1.PodSchedulingGate{{Name: "daemongate.io/never"}},
			AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
			SecurityContext: &corev1.PodSecurityContext{RunAsNonRoot: new(true), SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}},
			Containers: []corev1.Container{{
				Name: "placeholder", Image: "never-pulled", ImagePullPolicy: corev1.PullNever,
				Resources:       corev1.ResourceRequirements{Requests: requests, Limits: requests},
				SecurityContext: &corev1.SecurityContext{AllowPrivilegeEscalation: new(false), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}},
			}},
		},
	}
	if repels {
		pod.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
			{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{}, NamespaceSelector: &metav1.LabelSelector{}},
		}}}
	}
	return pod
}

// Same reports whether two placeholders take the same room.
func Same(a, b *corev1.Pod) bool {
	requests := func(pod *corev1.Pod) corev1.ResourceList {
		// A webhook may have added containers.
		for i := range pod.Spec.Containers {
			if c := &pod.Spec.Containers[i]; c.Name == "placeholder" {
				return c.Resources.Requests
			}
		}
		return nil
	}
	repels := func(pod *corev1.Pod) bool {
		return pod.Spec.Affinity != nil && pod.Spec.Affinity.PodAntiAffinity != nil
	}
	return repels(a) == repels(b) && equality.Semantic.DeepEqual(requests(a), requests(b))
}

// Delete deletes the pod, but not a newer one of the same name. It is no error if the pod is gone.
func Delete(ctx context.Context, client kubernetes.Interface, pod *corev1.Pod) error {
	err := client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(pod.UID))})
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}
