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

// narrow limits a second pass to the nodes that are worth a look. A narrowed
// pass that fails all the same is followed by a whole one.
func (p *plugin) narrow(s *pass, pod *corev1.Pod, full time.Time) *preFilterResult {
	nodes := p.worthALook(s, pod, full)
	if nodes == nil {
		return nil
	}
	s.nodes, s.narrowed = nodes, true
	names := make(sets.Set[string], len(nodes))
	for _, info := range nodes {
		names.Insert(info.Node().Name)
	}
	return &preFilterResult{NodeNames: names}
}

// worthALook returns the warming nodes, and those that may have gained room
// since all ready ones were full. It returns nil if none of them seems to fit,
// and wherever it is in doubt.
func (p *plugin) worthALook(s *pass, pod *corev1.Pod, full time.Time) []fwk.NodeInfo {
	if !s.canNarrow(pod) {
		return nil
	}
	changed := slices.DeleteFunc(p.ledger.roomsSince(full), s.suspects.Has)
	var nodes []fwk.NodeInfo
	affinity := nodeaffinity.GetRequiredNodeAffinity(pod)
	for _, info := range append(p.suspectNodes(s), p.inSnapshot(slices.Values(changed))...) {
		if matches, _ := affinity.Match(info.Node()); !matches {
			continue
		}
		switch p.tracker.Access(info.Node(), s.needs) {
		case readiness.LastResort:
			return nil
		case readiness.Holdable, readiness.Open:
			nodes = append(nodes, info)
		}
	}
	if !slices.ContainsFunc(nodes, func(info fwk.NodeInfo) bool { return seemsToFit(pod, info) }) {
		return nil
	}
	return nodes
}

func (s *pass) canNarrow(pod *corev1.Pod) bool {
	// Spreading makes one node's fit depend on the others.
	spreads := slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool {
		return c.WhenUnsatisfiable == corev1.DoNotSchedule
	})
	return s.suspects != nil && s.floor == readiness.Holdable && !spreads
}

func seemsToFit(pod *corev1.Pod, info fwk.NodeInfo) bool {
	return !repels(info.Node(), pod, nil) && room{info.(*framework.NodeInfo)}.fits(pod)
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
