package neighbours

import (
	"slices"
	"sync"

	"github.com/daemongate/daemongate/internal/scheduler/metrics"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/daemongate/daemongate/internal/room/fit"
)

// Another scheduler cannot see that our pod has preempted on a node, and gives the room to its own. Nothing
// can prevent that. Its pod is often the victim's replacement, so preempting again would go on for ever.

// noteRobbed finds the preemptors that no longer fit a node, although their victims are leaving.
func (n *Neighbours) noteRobbed(node *corev1.Node) {
	for uid, pod := range n.preemptors {
		if pod.Status.NominatedNodeName != node.Name || n.robbed[uid] != nil {
			continue
		}
		staying := slices.DeleteFunc(n.caches.BoundPods(node.Name), func(there *corev1.Pod) bool { return there.DeletionTimestamp != nil || there.UID == uid })
		if !n.roomOn(node, staying).Takes(pod) {
			n.robbed[uid] = pod
			metrics.Races.WithLabelValues(metrics.RaceRoomTaken).Inc()
		}
	}
}

// WasRobbed reports whether another scheduler has ever taken room that the pod had preempted for.
func (n *Neighbours) WasRobbed(pod *corev1.Pod) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.robbed[pod.UID] != nil
}

// Replaces reports whether another scheduler would get a new pod in the victim's place.
func (n *Neighbours) Replaces(victim *corev1.Pod) bool {
	return !n.scheduler.Schedules(victim) && metav1.GetControllerOfNoCopy(victim) != nil
}

// WouldTake reports whether a Pending pod of another scheduler fits the node.
func (n *Neighbours) WouldTake(info fwk.NodeInfo) bool {
	room := sync.OnceValue(func() *fit.Room { return n.roomOn(info.Node(), fit.PodsOn(info)) })
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, r := range n.rivals {
		if r.promised == "" && n.fits(r, info.Node(), room) {
			return true
		}
	}
	return false
}
