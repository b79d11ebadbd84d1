package neighbours

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/daemongate/daemongate/internal/scheduler/metrics"

	"github.com/daemongate/daemongate/internal/room/fit"
)

var errRoomTaken = errors.New("another scheduler has given the pod's room to one of its own")

// Seen are the pods that a cycle saw on a node.
type Seen []seenPod

// seenPod identifies a pod without keeping it in memory. It has the generation, which a resize changes.
type seenPod struct {
	uid        types.UID
	generation int64
}

// SeenOn returns the node's pods.
func SeenOn(info fwk.NodeInfo) Seen {
	seen := make(Seen, len(info.GetPods()))
	for i, there := range info.GetPods() {
		seen[i] = seenPod{there.GetPod().UID, there.GetPod().Generation}
	}
	return seen
}

// Yield is the last check before a binding. It fails if a pod that the cycle did not see has
// taken the room or a device. In that case it also frees the devices that were allocated to our pod.
func (n *Neighbours) Yield(ctx context.Context, assumed *corev1.Pod, seen Seen) error {
	own, err := n.checkDevices(assumed)
	if err == nil && !n.clearIfItFits(assumed, seen) {
		err = errRoomTaken
	}
	if err == nil {
		return nil
	}
	n.count(metrics.RaceYielded)
	n.giveBack(ctx, assumed, own)
	return err
}

func (n *Neighbours) clearIfItFits(pod *corev1.Pod, seen Seen) bool {
	name := pod.Spec.NodeName
	n.mu.Lock()
	defer n.mu.Unlock()
	node := n.caches.Node(name)
	if node != nil && len(n.Promises()[name])+len(n.arrivals(pod, seen)) > 0 && !n.fullRoom(node, pod).Takes(pod) {
		delete(n.cleared, pod.UID)
		return false
	}
	n.clear(pod)
	return true
}

// arrivals returns the pods on the pod's node that its cycle did not see.
func (n *Neighbours) arrivals(pod *corev1.Pod, seen Seen) []*corev1.Pod {
	return slices.DeleteFunc(n.caches.BoundPods(pod.Spec.NodeName), func(there *corev1.Pod) bool {
		return there.UID == pod.UID || slices.Contains(seen, seenPod{there.UID, there.Generation})
	})
}

// fullRoom returns the node with every other pod that is bound to it, promised to it, or being bound there by us.
func (n *Neighbours) fullRoom(node *corev1.Node, pod *corev1.Pod) *fit.Room {
	others := append(n.caches.BoundPods(node.Name), n.Promises()[node.Name]...)
	for _, ours := range n.cleared {
		// Our handler can be behind on a pod that is gone.
		if ours.Spec.NodeName == node.Name && n.caches.Pod(ours) != nil {
			others = append(others, ours)
		}
	}
	return n.roomOn(node, without(others, pod))
}

// clear counts a pod on its node until it is seen bound, or is withdrawn.
func (n *Neighbours) clear(assumed *corev1.Pod) {
	if n.caches.Pending(assumed) != nil {
		n.cleared[assumed.UID] = assumed
	}
}

// Withdraw stops counting a pod on its node, because it will not be bound after all.
func (n *Neighbours) Withdraw(pod *corev1.Pod) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.cleared, pod.UID)
}
