package preflight

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/survey"
)

type nodePool struct {
	Metadata metav1.ObjectMeta
	Spec     struct {
		Template struct {
			Metadata struct{ Labels map[string]string }
			Spec     struct {
				Taints, StartupTaints []corev1.Taint
				Requirements          []corev1.NodeSelectorRequirement
			}
		}
	}
}

// standIn is the next node of an empty NodePool, as far as its template tells.
type standIn struct {
	node *corev1.Node
	// undecided are the labels whose value Karpenter chooses at launch.
	undecided sets.Set[string]
}

func standInFor(pool nodePool) standIn {
	template := pool.Spec.Template
	s := standIn{node: &corev1.Node{Spec: corev1.NodeSpec{Taints: template.Spec.Taints}}, undecided: sets.New[string]()}
	s.node.Name, s.node.Labels = "<next of NodePool "+pool.Metadata.Name+">", map[string]string{poolLabel: pool.Metadata.Name}
	maps.Copy(s.node.Labels, template.Metadata.Labels)
	for _, r := range template.Spec.Requirements {
		if r.Operator == corev1.NodeSelectorOpIn && len(r.Values) == 1 {
			s.node.Labels[r.Key] = r.Values[0]
		} else if r.Operator != corev1.NodeSelectorOpDoesNotExist {
			s.undecided.Insert(r.Key)
		}
	}
	return s
}

// mayHave reports whether the real node could have the label with a value that the template does not tell.
func (s standIn) mayHave(label string) bool {
	if _, known := s.node.Labels[label]; known || strings.HasPrefix(label, "node-role.") {
		return false
	}
	// The kubelet, the cloud and feature discovery add these.
	added := slices.ContainsFunc([]string{"kubernetes.io/", "karpenter.", "nvidia.com/"}, func(part string) bool { return strings.Contains(label, part) })
	return added || s.undecided.Has(label) || variesInAPool(label)
}

// chooseNodes finds the nodes and NodePools that the selector means.
func (c *checker) chooseNodes(ctx context.Context) error {
	withNodes := sets.New[string]()
	for _, name := range slices.Sorted(maps.Keys(c.Cluster.Nodes)) {
		node := c.Cluster.Nodes[name]
		withNodes.Insert(node.Labels[poolLabel])
		if c.Selector.Matches(labels.Set(node.Labels)) {
			c.nodes = append(c.nodes, node)
		}
	}
	c.Nodes = len(c.nodes)
	pools, err := kube.ListJSON[nodePool](ctx, c.Client, "/apis/karpenter.sh/v1/nodepools")
	if err != nil {
		return err
	}
	for _, pool := range pools {
		name := pool.Metadata.Name
		if s := standInFor(pool); !withNodes.Has(name) && c.Selector.Matches(labels.Set(s.node.Labels)) {
			c.nodes, c.standIns, c.EmptyPools = append(c.nodes, s.node), append(c.standIns, s), append(c.EmptyPools, name)
		}
		if c.choosesAny(labels.SelectorFromSet(labels.Set{poolLabel: name})) {
			c.pools = append(c.pools, pool)
		}
	}
	if len(c.nodes) == 0 {
		// The selector may be misspelt, and that must not pass for a clean pool.
		c.pools = pools
	}
	return nil
}

// requireNodes adds a note on what cannot be checked because a pool has no node.
// It fails if there is no selector, and the cluster has no node and no NodePool.
func (c *checker) requireNodes(context.Context) error {
	const again = " Run preflight again once the pool has a node."
	switch {
	case len(c.nodes) == 0 && c.Selector.Empty():
		return errors.New("no node is chosen, since the cluster has no node and no NodePool; add one, or name the pool to come with --selector")
	case len(c.nodes) == 0:
		c.Notes = append(c.Notes, "No node or NodePool matches "+c.Selector.String()+", so the pool's labels and taints are not known. "+
			"Every workload and NodePool was checked, and every installed agent is taken to run there. Check the selector's spelling."+again)
	case len(c.EmptyPools) > 0:
		c.Notes = append(c.Notes, "These NodePools have no node, and were checked by their templates: "+survey.Abridge(c.EmptyPools)+
			". Every installed agent is taken to run there."+again)
	}
	return nil
}
