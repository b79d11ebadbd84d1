package placeholder

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/daemongate/daemongate/internal/controller/view"
	"github.com/daemongate/daemongate/internal/install/placeholders"
	"github.com/daemongate/daemongate/internal/readiness"
)

// maxUnproven is how many of a group's stuck nodes may be replaced with no new node coming up.
const maxUnproven = 2

// node is a Ready node of a group. It is open if it has no blockers.
type node struct {
	*corev1.Node
	blockers []readiness.Verdict
	// waiting are the sizes of the pods that wait for it.
	waiting []view.Size
	// hasServed says that it runs a pod which needs a blocker, and isEmpty that it runs no workload at all.
	hasServed, isEmpty bool
}

func (n node) isStuck() bool {
	return slices.ContainsFunc(n.blockers, func(v readiness.Verdict) bool { return v.State == readiness.Stuck })
}

// decide returns the decision on each of a group's nodes, or "" for one that is open. The nodes are oldest first.
//
// A stuck node that looks full is replaced, so that must end when new nodes do not come up. The nodes
// themselves are the record of that: a failover loses nothing. Lifting is left to the caller.
func decide(group []node, stuckAfter time.Duration) []placeholders.Decision {
	newestOpen := -1
	for i, n := range group {
		if len(n.blockers) == 0 {
			newestOpen = i
		}
	}
	decisions := make([]placeholders.Decision, len(group))
	var unproven []node
	var overLimit []int
	for i, n := range group {
		switch {
		case len(n.blockers) == 0:
		case len(n.waiting) == 0:
			decisions[i] = placeholders.Full
		case !n.isStuck():
			decisions[i] = placeholders.Partial
		case i < newestOpen || n.hasServed:
			decisions[i] = placeholders.Full
		case len(unproven) < maxUnproven:
			decisions[i], unproven = placeholders.Full, append(unproven, n)
		default:
			overLimit = append(overLimit, i)
		}
	}
	for _, i := range overLimit {
		decisions[i] = placeholders.Waiting
		if last := group[overLimit[len(overLimit)-1]]; last.CreationTimestamp.Sub(unproven[0].CreationTimestamp.Time) >= stuckAfter {
			decisions[i] = placeholders.Halted
		}
	}
	return decisions
}

// roomLeft returns what the waiting pods leave of the node's free room. Each closed node leaves room for all that could use it:
// which of them the autoscaler would put where is not known, and too little room would make it add a node.
func roomLeft(free view.Size, waiting []view.Size) corev1.ResourceList {
	for _, size := range waiting {
		free = free.Minus(size)
	}
	left := corev1.ResourceList{}
	if free.MilliCPU > 0 {
		left[corev1.ResourceCPU] = *resource.NewMilliQuantity(free.MilliCPU, resource.DecimalSI)
	}
	if free.Memory > 0 {
		left[corev1.ResourceMemory] = *resource.NewQuantity(free.Memory, resource.BinarySI)
	}
	if len(left) < 2 {
		// The waiting pods fill it.
		return nil
	}
	return left
}
