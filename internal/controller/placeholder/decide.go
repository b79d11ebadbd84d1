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

// maxUnproven is how many of a group's stuck nodes may look full, and so get a replacement, before a newer node of the group opens.
const maxUnproven = 2

// node is a Ready node of a group. It is open if it has no blockers.
type node struct {
	*corev1.Node
	blockers []readiness.Verdict
	// waiting are the sizes of the pods that wait for it.
	waiting []view.Size
	// hasServed says that the node runs a pod which needs one of the blockers, and isEmpty that it runs no workload at all.
	hasServed, isEmpty bool
	// stuckAfter is how long the node had to warm up.
	stuckAfter time.Duration
}

func (n node) isStuck() bool {
	return slices.ContainsFunc(n.blockers, func(v readiness.Verdict) bool { return v.State == readiness.Stuck })
}

// decide returns the decision on each of a group's nodes, or "" for one that is open. The nodes are oldest first.
//
// The autoscaler adds a node for each stuck one that looks full, which must stop if the new nodes are stuck too. That limit is worked out
// from the nodes alone, so a failover loses nothing. decide never returns Lifted: the caller does that.
func decide(group []node) []placeholders.Decision {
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
		if last := group[overLimit[len(overLimit)-1]]; last.CreationTimestamp.Sub(unproven[0].CreationTimestamp.Time) >= unproven[0].stuckAfter {
			decisions[i] = placeholders.Halted
		}
	}
	return decisions
}

// roomLeft returns the node's free room less that of the waiting pods, or nil if they fill it. Every closed node leaves room for all the
// pods that could use it, since the autoscaler's choice of node is not known, and too little room would make it add a node.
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
