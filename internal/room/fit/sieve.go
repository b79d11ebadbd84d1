package fit

import (
	"iter"
	"math"

	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"
)

// Sieve finds the nodes of a snapshot that are not ruled out for a pod. It remembers each node's room, so
// that a full node costs next to nothing. The zero value is ready. It is not safe for concurrent use.
type Sieve struct{ nodes []summary }

type summary struct {
	// generation is unique to one state of one node.
	generation     int64
	free           Free
	lowestPriority int32
}

// MayFit yields the nodes for which the Ask's MayFit is true.
func (s *Sieve) MayFit(a Ask, nodes []fwk.NodeInfo) iter.Seq[fwk.NodeInfo] {
	if len(s.nodes) < len(nodes) {
		s.nodes = append(s.nodes, make([]summary, len(nodes)-len(s.nodes))...)
	}
	return func(yield func(fwk.NodeInfo) bool) {
		for i, info := range nodes {
			if s.nodes[i].generation != info.GetGeneration() {
				s.nodes[i] = summarize(info)
			}
			node := s.nodes[i]
			if (node.free.holds(a) || (a.Preempts && node.lowestPriority < a.Priority)) && a.MayFit(info) && !yield(info) {
				return
			}
		}
	}
}

func summarize(info fwk.NodeInfo) summary {
	node := summary{generation: info.GetGeneration(), free: Ask{}.FreeOn(info), lowestPriority: math.MaxInt32}
	for _, there := range info.GetPods() {
		node.lowestPriority = min(node.lowestPriority, corev1helpers.PodPriority(there.GetPod()))
	}
	return node
}

func (f *Free) holds(a Ask) bool {
	for i, size := range a.size {
		if size > 0 && size > f[i] {
			return false
		}
	}
	return true
}
