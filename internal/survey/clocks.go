package survey

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// clockTolerance is what two clocks that are kept in step may differ by.
const clockTolerance = 5 * time.Second

// ClockIsAhead reports whether the node has written a time in the future. Its timestamps then cannot be trusted.
func (s *Survey) ClockIsAhead(node string) bool { return s.ahead.Has(node) }

// backdate replaces a time in the future with the object's creation, which is on the API server's clock.
// A Ready in the future would otherwise never outlast minReady, nor a failure stuckAfter.
func (s *Survey) backdate(node string, stamp *metav1.Time, created metav1.Time) {
	if stamp.Sub(s.clock.Now()) > clockTolerance {
		s.ahead.Insert(node)
		*stamp = created
	}
}

func (s *Survey) withoutFutureTimes(node *corev1.Node) *corev1.Node {
	for i := range node.Status.Conditions {
		s.backdate(node.Name, &node.Status.Conditions[i].LastTransitionTime, node.CreationTimestamp)
	}
	return node
}

func (s *Survey) podWithoutFutureTimes(pod *corev1.Pod) *corev1.Pod {
	for i := range pod.Status.Conditions {
		s.backdate(pod.Spec.NodeName, &pod.Status.Conditions[i].LastTransitionTime, pod.CreationTimestamp)
	}
	return pod
}
