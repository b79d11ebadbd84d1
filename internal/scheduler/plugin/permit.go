package plugin

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/rejection"
	"github.com/daemongate/daemongate/internal/room/fit"
	"github.com/daemongate/daemongate/internal/scheduler/neighbours"
)

// permitMargin is added to the framework's timeout, whose message names no agent, so that holdTimeout ends a hold first.
const permitMargin = time.Minute

// Reserve does nothing. The framework calls Unreserve only for a plugin that has it.
func (*Plugin) Reserve(context.Context, fwk.CycleState, *corev1.Pod, string) *fwk.Status { return nil }

// Unreserve undoes the pod's placement. It is the only callback that runs for every way in which a placement can fail.
func (p *Plugin) Unreserve(_ context.Context, state fwk.CycleState, pod *corev1.Pod, _ string) {
	if binding := read[*bindingState](state, bindingKey); binding != nil {
		binding.endGuard()
		p.placements.decide(binding.placement, false)
	}
	p.neighbours.Withdraw(pod)
	p.board.Unreserve(pod)
}

// Permit lets the pod through, holds it on a warming node, or rejects it.
func (p *Plugin) Permit(_ context.Context, state fwk.CycleState, pod *corev1.Pod, nodeName string) (*fwk.Status, time.Duration) {
	s := read[*cycleState](state, cycleKey)
	if s == nil {
		return unresolvable(notEnabled), 0
	}
	binding := &bindingState{minAccess: readiness.Open, endGuard: func() {}}
	state.Write(bindingKey, binding)
	info := p.nodeInfo(nodeName)
	if info != nil {
		binding.node, binding.seen = info.Node(), neighbours.SeenOn(info)
	}
	if p.policy.Audit || s.resize {
		return nil, 0
	}
	if info != nil {
		if status := p.recheckRoom(s, pod, info); status != nil {
			return p.refuse(pod, status), 0
		}
	}
	judge := p.profile.CheckCached
	if fit.InGang(pod) {
		// Check a gang's member strictly now: by PreBind, the other members are already being bound.
		judge = p.profile.CheckFresh
	}
	access, blockers, fault := judge(pod, nodeName)
	switch {
	case access >= readiness.LastResort && p.board.MustYield(pod, nodeName):
		return p.refuse(pod, reject(rejection.Retry, "node(s) that a more urgent pod is about to try")), 0
	case access >= readiness.LastResort && !fit.InGang(pod) && p.neighbours.PutsOffAllocation(pod):
		return p.refuse(pod, reject(rejection.OtherScheduler, "node(s) whose devices another scheduler is about to allocate")), 0
	case access == readiness.Open || (access == readiness.LastResort && s.takes(access)):
		binding.minAccess = access
		if info != nil && s.mayBeUnready(nodeName) {
			p.board.PassOver(s.keepers(), info)
		}
		binding.counted, binding.placement = p.placementsCountedBy(pod), p.placements.begin(pod)
		p.board.Place(p.profile, pod, nodeName)
		return nil, 0
	case access == readiness.Holdable && s.takes(access):
		if p.board.Hold(pod, binding.node, blockers) {
			// Otherwise the queue keeps every cluster event for as long as the hold lasts.
			p.queue.Done(pod.UID)
			state.Delete(cycleKey)
			return fwk.NewStatus(fwk.Wait), p.policy.HoldTimeout + permitMargin
		}
	}
	return p.refuse(pod, refusal(blockers, fault)), 0
}

func (p *Plugin) refuse(pod *corev1.Pod, why *fwk.Status) *fwk.Status {
	p.board.Refuse(p.profile, pod, why.Message())
	return why
}
