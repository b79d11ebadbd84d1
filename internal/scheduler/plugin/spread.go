package plugin

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/utils/ptr"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/readiness"
)

// spreadKey is written for a pod under hard spread, also where that comes from the profile's default constraints.
const spreadKey fwk.StateKey = "PreFilter" + names.PodTopologySpread

// closedTaint stands for a start-up taint. It is only ever put on a copy of a node.
var closedTaint = corev1.Taint{Key: "daemongate.io/closed", Effect: corev1.TaintEffectNoSchedule}

func isSpread(state fwk.CycleState) bool {
	_, missing := state.Read(spreadKey)
	return missing == nil
}

// hideClosedNodesFromSpread runs PodTopologySpread's PreFilter again, with a taint on each node that is closed to the pod.
// A constraint that honours taints then leaves them out, as it does behind a start-up taint.
func (p *Plugin) hideClosedNodesFromSpread(ctx context.Context, state fwk.CycleState, c *cycle, pod *corev1.Pod) *fwk.Status {
	if c.unconcerned || !isSpread(state) || !slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, honoursTaints) {
		return nil
	}
	nodes, hidden := slices.Clone(c.nodes), false
	for i, info := range nodes {
		if p.access(c, info) < max(c.Lowest, readiness.LastResort) {
			tainted := *info.Node()
			tainted.Spec.Taints = append(slices.Clip(tainted.Spec.Taints), closedTaint)
			nodes[i], hidden = info.Snapshot(), true
			nodes[i].SetNode(&tainted)
		}
	}
	profile, listed := p.handle.(framework.Framework)
	if !hidden || !listed {
		return nil
	}
	for _, plugin := range profile.EnqueueExtensions() {
		if spread, ok := plugin.(kube.PreFilterPlugin); ok && plugin.Name() == names.PodTopologySpread {
			if _, status := spread.PreFilter(ctx, state, pod, nodes); status.Code() == fwk.Error {
				return status
			}
		}
	}
	return nil
}

func honoursTaints(spread corev1.TopologySpreadConstraint) bool {
	return ptr.Deref(spread.NodeTaintsPolicy, "") == corev1.NodeInclusionPolicyHonor
}
