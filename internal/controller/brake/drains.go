package brake

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/controller/view"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/taints"
)

// drains are the node drains that Karpenter may not begin. Karpenter counts a closed node that is already initialized as room for pods.
type drains struct {
	// kept are the nodes that run a pod which would fit a closed node, but could not be bound there.
	kept []*corev1.Node
	// closed are the closed nodes that those pods would fit.
	closed []closedNode
}

type closedNode struct {
	*corev1.Node
	blockers []readiness.Verdict
	free     view.Size
}

// mayTakePodsOf reports whether the pods of the other node could move to this one.
// The cache does not have their tolerations, so a tainted node is assumed to take only pods from its own pool.
func (c closedNode) mayTakePodsOf(node *corev1.Node) bool {
	return c.Node != node && (taints.Allow(nil, c.Node) || kube.PoolOf(c.Node) == kube.PoolOf(node))
}

func (b *Brake) drains(ctx context.Context) (d drains) {
	nodes := b.cluster.Nodes(initialized)
	if len(nodes) == 0 {
		return d
	}
	demand := b.cluster.Demand(ctx)
	var closed []closedNode
	// Karpenter also counts the nodes that are not its own.
	for _, node := range b.cluster.Nodes(labels.Everything()) {
		isRoom := kube.NodeReadyCondition(node).Status == corev1.ConditionTrue && !node.Spec.Unschedulable && !view.IsLeaving(node) &&
			(node.Labels[view.PoolLabel] == "" || initialized.Matches(labels.Set(node.Labels))) && !b.cluster.HasStartupTaint(node)
		if !isRoom {
			continue
		}
		if blockers := view.Closing(demand.Blockers(node, view.Cluster)); len(blockers) > 0 {
			closed = append(closed, closedNode{node, blockers, b.cluster.Free(node)})
		}
	}
	// Sort the roomiest first: they are the likeliest to fit a pod, so the search below usually stops at the first.
	slices.SortFunc(closed, func(a, b closedNode) int {
		return cmp.Or(cmp.Compare(b.free.MilliCPU, a.free.MilliCPU), cmp.Compare(a.Name, b.Name))
	})
	inPool := map[string]int{}
	closed = slices.DeleteFunc(closed, func(c closedNode) bool {
		inPool[kube.PoolOf(c.Node)]++
		return inPool[kube.PoolOf(c.Node)] > mostClosedNodes
	})
	blamed := sets.New[int]()
	for _, node := range nodes {
		if i := slices.IndexFunc(closed, func(c closedNode) bool {
			return c.mayTakePodsOf(node) && slices.ContainsFunc(demand.Running(node, c.blockers), c.free.Holds)
		}); i >= 0 {
			d.kept = append(d.kept, node)
			blamed.Insert(i)
		}
	}
	for _, i := range sets.List(blamed) {
		d.closed = append(d.closed, closed[i])
	}
	return d
}

// mostClosedNodes is how many closed nodes of each pool are considered. It bounds the work when an agent fails on every node.
const mostClosedNodes = 4
