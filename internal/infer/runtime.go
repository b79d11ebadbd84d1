package infer

import (
	corev1 "k8s.io/api/core/v1"
)

// runtimeHandler: a pod with a RuntimeClass needs the node to list that class's handler.
type runtimeHandler struct{}

func (runtimeHandler) Offers(s Source) []Clue {
	if s.RuntimeClass == nil {
		return nil
	}
	return []Clue{{Key: s.RuntimeClass.Name, Evidence: "whose handler is " + s.RuntimeClass.Handler}}
}

func (runtimeHandler) Uses(pod *corev1.Pod) []Clue {
	if class := pod.Spec.RuntimeClassName; class != nil {
		return []Clue{{Key: *class, Evidence: "has RuntimeClass " + *class}}
	}
	return nil
}
