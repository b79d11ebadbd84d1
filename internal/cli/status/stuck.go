package status

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/cli/inquiry"
	"github.com/daemongate/daemongate/internal/cli/output"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/stuck"
)

// stuckNode tells a node that never came up from one that is serving.
type stuckNode struct {
	NeverCameUp bool `json:"neverCameUp"`
	// WorkloadPods is left out where not all pods may be listed.
	WorkloadPods *int `json:"workloadPods,omitempty"`
	Replaceable  bool `json:"replaceable"`
	// KeptBecause is why it is not replaceable.
	KeptBecause string `json:"keptBecause,omitempty"`
}

// judgeStuckNodes works out whether each stuck node is replaceable. It reads the bound pods only if a node is stuck.
func (r *report) judgeStuckNodes(ctx context.Context, cluster *inquiry.Inspection) error {
	pods := map[string][]*corev1.Pod{}
	for _, node := range r.Nodes {
		if slices.ContainsFunc(node.Blockers, inquiry.Blocker.IsStuck) {
			pods[node.Name] = nil
		}
	}
	if len(pods) == 0 {
		return nil
	}
	sawAll, err := cluster.BoundPods(ctx, func(pod *corev1.Pod) {
		if others, wanted := pods[pod.Spec.NodeName]; wanted {
			pods[pod.Spec.NodeName] = append(others, stuck.Trim(pod))
		}
	})
	if err != nil {
		return err
	}
	working := sets.New[string]()
	for name := range cluster.Nodes {
		working.Insert(stuck.Working(visibleVerdicts(cluster, name, cluster.Policy.All()))...)
	}
	for i, node := range r.Nodes {
		if its, isStuck := pods[node.Name]; isStuck {
			r.Nodes[i].Stuck = judgeStuck(cluster, node.Name, its, sawAll, working)
		}
	}
	return nil
}

func judgeStuck(cluster *inquiry.Inspection, node string, pods []*corev1.Pod, sawAll bool, working sets.Set[string]) *stuckNode {
	s := &stuckNode{NeverCameUp: stuck.NeverCameUp(visibleVerdicts(cluster, node, cluster.Policy.All()))}
	if !sawAll {
		s.KeptBecause = "you may not list all pods, so it may be serving some"
		return s
	}
	s.WorkloadPods = new(stuck.Workloads(pods))
	enforced := visibleVerdicts(cluster, node, cluster.Policy.Enforced().Without(cluster.Tracker.DevicePlugins()).Without(cluster.Policy.Inferred()))
	if obstacle := stuck.Check(cluster.Nodes[node], enforced, pods, working); obstacle != nil {
		s.KeptBecause = obstacle.Detail
	} else if len(stuck.Agents(enforced)) == 0 {
		s.KeptBecause = "its stuck agents are inferred, are device plugins, are in Audit mode, do not run there, or are needed only because a pod names them"
	} else if !cluster.HasView() && cluster.ClockIsAhead(node) {
		s.KeptBecause = "its clock is ahead, so its timestamps prove nothing"
	}
	s.Replaceable = s.KeptBecause == ""
	return s
}

func visibleVerdicts(cluster *inquiry.Inspection, node string, among policy.Set) (visible []readiness.Verdict) {
	verdicts := cluster.Verdicts(node)
	for agent := range among.Without(cluster.Hidden()).Each() {
		visible = append(visible, verdicts[agent])
	}
	return visible
}

func (r *report) drawStuckNodes(s *output.Screen) {
	var rows [][]string
	for _, node := range r.Nodes {
		if node.Stuck == nil {
			continue
		}
		history, workloads, replaceable := "has been ready", "?", "yes"
		if node.Stuck.NeverCameUp {
			history = "never came up"
		}
		if node.Stuck.WorkloadPods != nil {
			workloads = fmt.Sprint(*node.Stuck.WorkloadPods)
		}
		if !node.Stuck.Replaceable {
			replaceable = "no: " + node.Stuck.KeptBecause
		}
		rows = append(rows, []string{node.Name, history, workloads, replaceable})
	}
	if len(rows) > 0 {
		s.Table("STUCK NODE|AGENT THERE|WORKLOAD PODS|REPLACEABLE", rows)
	}
}
