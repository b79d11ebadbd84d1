package agentreadiness

import (
	"iter"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/daemongate/daemongate/pkg/readiness"
)

// narrow limits a second pass to the warming nodes, and to those that may have
// gained room since all ready ones were full. Filtering the rest again would
// double the time that it takes to place a scale-up.
//
// It returns nil, for every node, wherever it is in doubt. A narrowed pass that
// fails all the same is followed by a whole one.
func (p *plugin) narrow(s *pass, pod *corev1.Pod, full time.Time) *preFilterResult {
	// Spreading makes one node's fit depend on the others.
	spreads := slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
		return c.WhenUnsatisfiable == corev1.DoNotSchedule
	})
	if s.suspects == nil || s.floor != readiness.Holdable || spreads {
		return nil
	}
	var nodes []fwk.NodeInfo
	names, promising, affinity := sets.New[string](), false, nodeaffinity.GetRequiredNodeAffinity(pod)
	for _, info := range slices.Concat(p.suspectNodes(s), p.inSnapshot(slices.Values(p.ledger.roomsSince(full)))) {
		node := info.Node()
		if matches, _ := affinity.Match(node); !matches || names.Has(node.Name) {
			continue
		}
		switch p.tracker.Access(node, s.needs) {
		case readiness.LastResort:
			return nil
		case readiness.Holdable, readiness.Open:
			nodes = append(nodes, info)
			names.Insert(node.Name)
			promising = promising || (!repels(node, pod, nil) && room{info.(*framework.NodeInfo)}.fits(pod))
		}
	}
	if !promising {
		return nil
	}
	s.nodes, s.narrowed = nodes, true
	return &preFilterResult{NodeNames: names}
}

// suspectNodes returns the nodes of the cycle that may be closed to its pod.
func (p *plugin) suspectNodes(s *pass) []fwk.NodeInfo {
	if s.suspects == nil {
		return s.nodes
	}
	return p.inSnapshot(maps.Keys(s.suspects))
}

// inSnapshot may be called in a scheduling cycle only.
func (p *plugin) inSnapshot(names iter.Seq[string]) (nodes []fwk.NodeInfo) {
	snapshot := p.handle.SnapshotSharedLister().NodeInfos()
	for name := range names {
		if info, err := snapshot.Get(name); err == nil {
			nodes = append(nodes, info)
		}
	}
	return nodes
}

func (l *ledger) roomsSince(when time.Time) (nodes []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for node, since := range l.roomSince {
		if !since.Before(when) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}
