package neighbours

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/daemongate/daemongate/internal/room/fit"
)

// Promises are the pods that other schedulers are about to bind, by their nominatedNodeName:
// those that wait for their victims to leave, or for a volume. The map is never written to.
type Promises map[string][]*corev1.Pod

// Promises returns the current promises.
func (n *Neighbours) Promises() Promises { return *n.promises.Load() }

// LeaveRoom reports whether the pod fits beside the node's promised pods.
// Their priority does not matter, since nothing can stop their binding.
func (p Promises) LeaveRoom(pod *corev1.Pod, info fwk.NodeInfo, namespaceLabels fit.NamespaceLabels) bool {
	promised := p[info.Node().Name]
	if len(promised) == 0 {
		return true
	}
	room := fit.NewRoom(info.Node(), namespaceLabels)
	room.Add(append(fit.PodsOn(info), promised...)...)
	return room.Takes(pod)
}

// TurnedAway arranges to wake the pod when a promise ends. It wakes the pod now if the promises have changed since its cycle saw them.
func (n *Neighbours) TurnedAway(pod *corev1.Pod, saw Promises) {
	n.update(func() []*corev1.Pod {
		if !maps.EqualFunc(saw, n.Promises(), slices.Equal) {
			return []*corev1.Pod{pod}
		}
		if n.caches.Pending(pod) != nil {
			n.turnedAway[pod.UID] = pod
		}
		return nil
	})
}

// setPromise stores a rival's new version and its promised node, or "" for none. It returns our pods to wake.
func (n *Neighbours) setPromise(r *rival, pod *corev1.Pod, node string) (wake []*corev1.Pod) {
	was := r.promised
	if r.pod, r.promised = pod, node; was == node {
		return nil
	}
	next := maps.Clone(n.Promises())
	if node != "" {
		next[node] = append(slices.Clip(next[node]), pod)
	}
	if was != "" {
		if next[was] = without(slices.Clone(next[was]), pod); len(next[was]) == 0 {
			delete(next, was)
		}
		wake = slices.Collect(maps.Values(n.turnedAway))
		clear(n.turnedAway)
	}
	n.promises.Store(&next)
	return wake
}
