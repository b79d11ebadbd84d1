package brake

import (
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/controller/view"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/stuck"
)

// rules say which verdicts keep Karpenter from marking a node initialized. They cache their lookups, so use them for one pass only.
type rules struct {
	stuckAfter time.Duration
	// working returns the agents that are ready somewhere in each pool.
	working func() map[string]sets.Set[string]
}

func (b *Brake) rules() rules {
	return rules{b.cluster.StuckAfter(), sync.OnceValue(func() map[string]sets.Set[string] {
		working := map[string]sets.Set[string]{}
		for _, node := range b.cluster.Nodes(labels.Everything()) {
			pool := node.Labels[view.PoolLabel]
			verdicts, _ := b.cluster.Verdicts(node)
			working[pool] = working[pool].Union(sets.New(stuck.Working(verdicts)...))
		}
		return working
	})}
}

// firstBraking returns the index of the first verdict that brakes the node, or -1 if none does.
func (r rules) firstBraking(node *corev1.Node, verdicts []readiness.Verdict) int {
	worksInPool := func(agent string) bool { return r.working()[node.Labels[view.PoolLabel]].Has(agent) }
	return slices.IndexFunc(verdicts, func(v readiness.Verdict) bool {
		switch {
		case v.State == readiness.Ready, v.FailOpen != "":
			return false
		case v.State == readiness.Excluded:
			// The label by which the agent selects the node may be late. It may also never come, as in a pool with two kinds
			// of machine, so the brake ends after stuckAfter.
			return time.Since(node.CreationTimestamp.Time) < r.stuckAfter && worksInPool(v.Agent)
		case v.State == readiness.Stuck && v.Cause == readiness.DriverNotRegistered:
			// An agent with no DaemonSets is stuck wherever its driver is not meant to run.
			return worksInPool(v.Agent)
		}
		return true
	})
}
