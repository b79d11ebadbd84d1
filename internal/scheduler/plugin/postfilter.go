package plugin

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/scheduler/report"
	"github.com/daemongate/daemongate/internal/scheduler/waiting"
)

// PostFilter runs when no node fits and preemption has found nothing. The cycle
// fails all the same, which writes the condition that autoscalers read. If a node
// that is not ready would do, an attempt at that follows at once.
func (p *Plugin) PostFilter(_ context.Context, state fwk.CycleState, pod *corev1.Pod, statuses kube.NodeToStatusReader) (*kube.PostFilterResult, *fwk.Status) {
	s := read[*cycleState](state, cycleKey)
	if s == nil {
		// A PreFilter rejected the pod before the cycle had a plan.
		p.board.Forget(pod)
		return nil, fwk.NewStatus(fwk.Unschedulable)
	}
	failure := waiting.Failure{Plan: s.Plan, Deferred: s.found.deferred.Load(), KeptRoom: s.found.keptRoom.Load()}
	// The framework words the pod's message from these after PostFilter.
	if diagnosis, ok := statuses.(*framework.NodeToStatus); ok && s.Attempt.Limited() {
		diagnosis.SetAbsentNodesStatus(unresolvable("node(s) that were left out" + waiting.Provisional))
	} else if ok && s.nodeBehindHolds != nil {
		failure.Waits = p.reporter.PodWaits(pod, p.nameAgents(s.cycle, diagnosis))
		// Where no hold is in the way, the probe has missed the cause: a plugin can reject a pod in PreFilter.
		if p.board.Holding() && len(p.board.GivingWay(s.nodeBehindHolds(), pod, readiness.Open)) > 0 {
			failure.NodeBehindHolds = s.nodeBehindHolds()
		}
	}
	if node := s.found.preemptedHolds.Load(); node != nil {
		failure.NodeBehindHolds = *node
	}
	if s.Attempt == waiting.Ordinary && s.found.lastResort.Load() {
		failure.Next = waiting.LastResort
	} else if s.found.roomToHold.Load() {
		failure.Next = waiting.Holding
	}
	p.board.Park(pod, failure)
	return nil, fwk.NewStatus(fwk.Unschedulable)
}

// nameAgents adds the unready agents to the reasons of nodes that another plugin rejected
// first, as TaintToleration does one with a start-up taint. It returns all that the reasons name.
func (p *Plugin) nameAgents(c *cycle, diagnosis *framework.NodeToStatus) (named report.Blockers) {
	for _, info := range p.unreadyInfos(c) {
		node, status := info.Node(), diagnosis.Get(info.Node().Name)
		if status == nil || p.tracker.Access(node, c.Needs) == readiness.Open || !c.Selects(node) {
			continue
		}
		blockers := p.tracker.Blockers(node, c.Needs)
		if status.Plugin() != Name {
			// That a GPU agent does not run on a node without GPUs is no news.
			blockers = slices.DeleteFunc(blockers, func(v readiness.Verdict) bool { return v.State == readiness.Excluded })
			reasons := slices.Concat(status.Reasons(), report.Each("node(s) where in addition ", blockers))
			diagnosis.Set(node.Name, fwk.NewStatus(status.Code(), reasons...).WithPlugin(status.Plugin()))
		}
		named.Add(node, blockers)
	}
	return named
}
