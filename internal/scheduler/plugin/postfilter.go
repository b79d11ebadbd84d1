package plugin

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/rejection"
	"github.com/daemongate/daemongate/internal/scheduler/report"
	"github.com/daemongate/daemongate/internal/scheduler/waiting"
	"github.com/daemongate/daemongate/internal/taints"
)

// PostFilter runs when no node fits and preemption has found nothing. It parks the pod.
// The cycle fails all the same, which writes the condition that autoscalers read.
func (p *Plugin) PostFilter(_ context.Context, state fwk.CycleState, pod *corev1.Pod, statuses kube.NodeToStatusReader) (*kube.PostFilterResult, *fwk.Status) {
	switch s := read[*cycleState](state, cycleKey); {
	case s == nil:
		p.board.Forget(pod)
	case !p.policy.Audit && !s.resize:
		p.board.Park(p.profile, pod, p.failureOf(s.cycle, pod, statuses))
	}
	return nil, fwk.NewStatus(fwk.Unschedulable)
}

func (p *Plugin) failureOf(c *cycle, pod *corev1.Pod, statuses kube.NodeToStatusReader) waiting.Failure {
	f := waiting.Failure{
		Plan: c.Plan, Needs: c.needs, Fault: c.fault, CountsHolds: c.countsHolds, FailsOpen: c.found.failsOpen.Load(), RoomToHold: c.found.roomToHold.Load(),
	}
	diagnosis, ok := statuses.(*framework.NodeToStatus)
	// Another plugin's PreFilter may have rejected the pod, and then no filter can run.
	judged := ok && !c.skipped && diagnosis.Len() > 0
	if judged && !c.unconcerned {
		f.BehindHolds = c.nodeBehindHolds()
	}
	if judged && c.found.deferred.Load() {
		f.Claim = c.warmingNode()
	}
	// Read these after the probes above, which run Filter too.
	f.KeptOut = c.found.keptRoom.Load() || c.found.inLine.Load() || c.found.heldInTheWay.Load()
	if !judged || c.Brief {
		return f
	}
	// The framework words the pod's message from the diagnosis after PostFilter.
	if !c.unconcerned {
		f.Waits = p.reporter.PodWaits(pod, p.nameAgents(c, pod, diagnosis))
	}
	if c.found.keptRoom.Load() {
		f.Waits = append(f.Waits, report.KeptRoom)
	}
	if c.found.yields.Load() {
		f.Waits = append(f.Waits, report.OtherScheduler)
	}
	if c.found.inLine.Load() {
		f.Waits = append(f.Waits, report.InLine)
	}
	if len(f.Waits) == 0 && p.profile.Known {
		p.verdicts.remember(c, pod, diagnosis)
	}
	return f
}

// nameAgents adds the unready agents to the reasons of nodes that another plugin rejected first,
// as TaintToleration does for a start-up taint. It returns all the agents that the reasons name.
func (p *Plugin) nameAgents(c *cycle, pod *corev1.Pod, diagnosis *framework.NodeToStatus) (named report.Blockers) {
	selects := p.caches.Selector(pod)
	for _, info := range p.unreadyInfos(c) {
		node, status := info.Node(), diagnosis.Get(info.Node().Name)
		if status == nil || p.tracker.Access(node, c.needs) == readiness.Open || !selects(node) {
			continue
		}
		blockers := p.tracker.Blockers(node, c.needs)
		if status.Plugin() != Name {
			// Leave out agents that do not run there: it does not help to read that a node without GPUs has no GPU agent.
			blockers = slices.DeleteFunc(blockers, func(v readiness.Verdict) bool { return v.State == readiness.Excluded })
			further := report.Each("node(s) where in addition ", blockers)
			if slices.Equal(taints.Untolerated(pod.Spec.Tolerations, node), []string{corev1.TaintNodeNotReady}) {
				// The not-ready taint goes by itself, and the pod may then be held with this message. So give the reasons their agents' codes.
				for i, v := range blockers {
					further[i] = rejection.Agent(v.Agent).Mark(further[i])
				}
			}
			reasons := slices.Concat(status.Reasons(), further)
			diagnosis.Set(node.Name, fwk.NewStatus(status.Code(), reasons...).WithPlugin(status.Plugin()))
		}
		named.Add(node, blockers)
	}
	return named
}
