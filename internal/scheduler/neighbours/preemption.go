package neighbours

import (
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/daemongate/daemongate/internal/room/fit"
	"github.com/daemongate/daemongate/internal/scheduler/metrics"
)

// Another scheduler cannot see that our pod has preempted on a node, and gives the room to its own. Nothing
// can prevent that. Its pod is often the victim's replacement, so preempting again would go on for ever.

// Takers are the workloads of other schedulers that have taken room which a pod had preempted for. The slice is never written to.
type Takers []string

type robbery struct {
	pod    *corev1.Pod
	takers Takers
}

// workloadOf returns the UID of the pod's controller. Pods without one count as one workload for each namespace.
func workloadOf(pod *corev1.Pod) string {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		return string(owner.UID)
	}
	return pod.Namespace
}

func (t Takers) have(pod *corev1.Pod) bool { return slices.Contains(t, workloadOf(pod)) }

// Replace reports whether the victim belongs to one of the takers, which would create a new pod in its place.
func (t Takers) Replace(victim *corev1.Pod) bool {
	return metav1.GetControllerOfNoCopy(victim) != nil && t.have(victim)
}

// noteRobbed finds the preemptors that no longer fit a node since a pod was bound there, although their victims are leaving.
func (n *Neighbours) noteRobbed(node *corev1.Node, taker *corev1.Pod) {
	for uid, pod := range n.preemptors {
		known := n.robbed[uid].takers
		if pod.Status.NominatedNodeName != node.Name || known.have(taker) {
			continue
		}
		staying := slices.DeleteFunc(n.caches.BoundPods(node.Name), func(there *corev1.Pod) bool { return there.DeletionTimestamp != nil || there.UID == uid })
		if !n.roomOn(node, staying).Takes(pod) {
			n.robbed[uid] = robbery{pod, append(slices.Clip(known), workloadOf(taker))}
			n.count(metrics.RaceRoomTaken)
		}
	}
}

// robbedBy returns our pods that a rival's workload has taken room from.
func (n *Neighbours) robbedBy(rival *corev1.Pod) (pods []*corev1.Pod) {
	for _, r := range n.robbed {
		if r.takers.have(rival) {
			pods = append(pods, r.pod)
		}
	}
	return pods
}

// TakersOf returns the workloads that have taken room which the pod preempted for, or nil.
func (n *Neighbours) TakersOf(pod *corev1.Pod) Takers {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.robbed[pod.UID].takers
}

// WouldTake reports whether a Pending pod of the takers fits the node.
func (n *Neighbours) WouldTake(takers Takers, info fwk.NodeInfo) bool {
	room := sync.OnceValue(func() *fit.Room { return n.roomOn(info.Node(), fit.PodsOn(info)) })
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, r := range n.rivals {
		if r.promised == "" && takers.have(r.pod) && n.fits(r, info.Node(), room) {
			return true
		}
	}
	return false
}
