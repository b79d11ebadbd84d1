package plugin

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/daemongate/daemongate/internal/readiness"
)

// probe returns one of the nodes with this access on which all other plugins, and the
// extenders, pass the pod once the holds that give way to it have ended. It may be empty.
func (p *Plugin) probe(ctx context.Context, state fwk.CycleState, c *cycle, pod *corev1.Pod, nodes []fwk.NodeInfo, access readiness.Access) string {
	state = state.Clone()
	state.Write(cycleKey, &cycleState{cycle: c, purpose: probing})
	for _, info := range nodes {
		if p.tracker.Access(info.Node(), c.Needs) != access {
			continue
		}
		if holds := p.board.GivingWay(info.Node().Name, pod, access); len(holds) > 0 {
			info = info.Snapshot()
			for _, held := range holds {
				// It fails for a pod that the snapshot no longer shows.
				_ = info.RemovePod(klog.Background(), held)
			}
		}
		passes := p.handle.RunFilterPluginsWithNominatedPods(ctx, state, pod, info).IsSuccess()
		for _, extender := range p.handle.Extenders() {
			if passes && extender.IsInterested(pod) {
				passed, _, _, err := extender.Filter(pod, []fwk.NodeInfo{info})
				passes = err != nil || len(passed) > 0
			}
		}
		if passes {
			return info.Node().Name
		}
	}
	return ""
}
