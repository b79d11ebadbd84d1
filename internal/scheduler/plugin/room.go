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

// checkRoom's rejection is unresolvable, so that nothing is evicted for room that is only kept.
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

// recheckRoom is for Permit. Filter looks only at the nodes that kept room when the cycle began.
func (p *Plugin) recheckRoom(s *cycleState, pod *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	if newest, err := p.caches.Nodes.Get(info.Node().Name); err == nil && !p.tracker.RoomIsCurrent(newest) {
		return reject(rejection.Retry, "node(s) that changed a moment ago")
	}
	// A gang's snapshot can show the pod itself.
	if fit.InGang(pod) {
		return nil
	}
	return p.checkRoom(pod, s.demand, info)
}

// filterNeededVictims keeps preemption from evicting an agent that the pod needs. The node would close, the agent come back, and be evicted again.
func filterNeededVictims(s *cycleState, pod *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	if len(fit.CrowdsOut(info, pod, s.neededVictims)) == 0 {
		return nil
	}
	return fwk.NewStatus(fwk.Unschedulable, rejection.Preemption.Mark("node(s) where preemption would evict a DaemonSet's pod that this one needs"))
}

// filterLine rejects a node on which the pod would take the room of pods that go first, and whose agents are still starting there.
// A hold takes nothing from them, since it would give way.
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
