package upstream

import corev1 "k8s.io/api/core/v1"

// Fault: a late event can put a pod back in the queue as it is bound. It then preempts others, to fit beside itself.
// Ends with: no version yet.

// IsBoundAlready reports whether a cycle's pod has a node by now. newest is the informer's version of it, or nil.
func IsBoundAlready(queued, newest *corev1.Pod) bool {
	return queued.Spec.NodeName == "" && newest != nil && newest.Spec.NodeName != ""
}
