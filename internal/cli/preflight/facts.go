package preflight

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/daemongate/daemongate/internal/taints"
)

// Facts are what preflight can tell of a whole cluster before daemongate is installed.
type Facts struct {
	Engine                       Engine
	Karpenter, ClusterAutoscaler bool
	// Taints are the start-up taints. Their Covered field is not set.
	Taints []Taint
	// Findings are those whose cure is in another program's settings.
	Findings []Finding
}

// Discover finishes the survey, and gathers the facts. Of the input it uses Client, Cluster, Config and NamedTaints.
func Discover(ctx context.Context, in Input) (*Facts, error) {
	in.Selector = labels.Everything()
	c := &checker{Input: in, policy: in.Cluster.Policy}
	for _, step := range []func(context.Context) error{c.chooseNodes, c.readWorkloads, in.Cluster.Finish, c.findAgents, c.findTaints, c.checkOperators} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	for _, node := range c.nodes {
		for _, key := range taints.Untolerated(nil, node) {
			if strings.HasPrefix(key, nidhoggPrefix) {
				c.addTaint(key, "", "node "+node.Name)
			}
		}
	}
	for i := range c.Taints {
		c.Taints[i].Agent = cmp.Or(c.Taints[i].Agent, c.agentOfKey(c.Taints[i].Key))
	}
	slices.SortFunc(c.Taints, func(a, b Taint) int { return cmp.Compare(a.Key, b.Key) })
	engine, err := findEngine(ctx, in.Client)
	if err != nil {
		return nil, err
	}
	writesStatus, err := c.autoscalerWritesStatus(ctx)
	if err != nil {
		return nil, err
	}
	isInstalled := c.checkAutoscalerFlags()
	return &Facts{Engine: engine, Karpenter: len(c.pools) > 0, ClusterAutoscaler: writesStatus || isInstalled, Taints: c.Taints, Findings: c.Findings}, nil
}
