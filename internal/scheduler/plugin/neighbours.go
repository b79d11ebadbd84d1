package plugin

import (
	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/daemongate/daemongate/internal/rejection"
)

// filterNeighbours rejects a node whose room goes to another scheduler's pod.
func (p *Plugin) filterNeighbours(s *cycleState, pod *corev1.Pod, info fwk.NodeInfo) (status *fwk.Status) {
	switch {
	case !s.promised.LeaveRoom(pod, info, p.caches.NamespaceLabels):
		status = reject(rejection.OtherScheduler, "node(s) whose room another scheduler has promised to a pod")
	case s.purpose == evicting && s.takers != nil && (s.returningVictim || p.neighbours.WouldTake(s.takers, info)):
		status = reject(rejection.OtherScheduler, "node(s) where another scheduler would take the room that preemption makes, as it has before")
	default:
		return nil
	}
	if !s.found.yields.Swap(true) {
		p.neighbours.TurnedAway(pod, s.promised)
	}
	return status
}
