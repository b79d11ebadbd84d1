package plugin

import (
	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/rejection"
	"github.com/daemongate/daemongate/internal/room"
	"github.com/daemongate/daemongate/internal/room/fit"
	"github.com/daemongate/daemongate/internal/scheduler/report"
)

// filterRoom rejects a node on which the pod would take the room of a DaemonSet's pod that has not landed.
func (p *Plugin) filterRoom(s *cycleState, pod *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	if !s.keepingRoom.Has(info.Node().Name) {
		return nil
	}
	status := p.checkRoom(pod, s.demand, info)
	if status != nil {
		s.found.keptRoom.Store(true)
		s.found.lacksOnlyKeptRoom.CompareAndSwap(false, s.purpose == placing)
	}
	return status
}

// checkRoom rejects a node on which the pod would take room that is reserved for a DaemonSet.
// The rejection is unresolvable, so that nothing is evicted for room that is only reserved.
func (p *Plugin) checkRoom(pod *corev1.Pod, demand func() room.Demand, info fwk.NodeInfo) *fwk.Status {
	var reasons []string
	for _, daemonSet := range p.tracker.CrowdedOut(info, pod, demand) {
		reasons = append(reasons, rejection.KeptRoom.Mark("node(s) that keep room for DaemonSet "+daemonSet+" (daemonSetRoom)"))
	}
	if reasons == nil {
		return nil
	}
	return unresolvable(reasons...)
}

// recheckRoom checks the reserved room again, in Permit. Filter checks only the nodes that reserved room when the cycle began.
func (p *Plugin) recheckRoom(s *cycleState, pod *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	if newest, err := p.caches.Nodes.Get(info.Node().Name); err == nil && !p.tracker.RoomIsCurrent(newest) {
		return reject(rejection.Retry, "node(s) that changed a moment ago")
	}
	// Skip a gang's member: the snapshot can already show it on the node, so it would count twice.
	if fit.InGang(pod) {
		return nil
	}
	return p.checkRoom(pod, s.demand, info)
}

// filterNeededVictims keeps preemption from evicting an agent that the pod needs.
// Otherwise the node would close, the agent would come back, and it would be evicted again.
func filterNeededVictims(s *cycleState, pod *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	if len(fit.CrowdsOut(info, pod, s.neededVictims)) == 0 {
		return nil
	}
	return fwk.NewStatus(fwk.Unschedulable, rejection.Preemption.Mark("node(s) where preemption would evict a DaemonSet's pod that this one needs"))
}

// filterLine rejects a node on which the pod would take the room of pods that go first, and whose agents are still starting there.
// It allows a node on which the pod would only be held, because a hold gives way to those pods.
func (p *Plugin) filterLine(s *cycleState, info fwk.NodeInfo) *fwk.Status {
	if !s.OthersWait || !s.mayBeUnready(info.Node().Name) || p.access(s.cycle, info) == readiness.Holdable {
		return nil
	}
	blockers := s.keepers().Blockers(info)
	if len(blockers) == 0 {
		return nil
	}
	s.found.inLine.Store(true)
	return reject(rejection.InLine, "node(s) that keep room for an older or more urgent pod, for which "+report.Describe(blockers))
}
