package waiting

import (
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	daemonutil "k8s.io/kubernetes/pkg/controller/daemon/util"
	"k8s.io/utils/ptr"

	"github.com/daemongate/daemongate/internal/needs"
)

// selection is a key that classes share if they select the same nodes.
type selection struct {
	// target is the node that a DaemonSet's pod is meant for, or anyNode.
	target string
	// terms are the node selector, the node affinity and that of the volumes, as text.
	terms string
}

func selectionOf(pod *corev1.Pod, volumes []*corev1.NodeSelector) selection {
	s := selection{anyNode, fmt.Sprint(pod.Spec.NodeSelector, ptr.Deref(pod.Spec.Affinity, corev1.Affinity{}).NodeAffinity, volumes)}
	if node, err := daemonutil.GetTargetNodeName(pod); err == nil && needs.DaemonSetOf(pod) != nil {
		s.target = node
	}
	return s
}

// classIndex groups the classes by their selection's target, and then by its terms. Each pod can have a class of its own,
// as pods with claims do, so a changed node is matched once for each group and not once for each class.
type classIndex map[string]setsByKey[*class]

func (x classIndex) add(c *class) {
	if x[c.selection.target] == nil {
		x[c.selection.target] = setsByKey[*class]{}
	}
	x[c.selection.target].add(c.selection.terms, c)
}

func (x classIndex) remove(c *class) {
	x[c.selection.target].remove(c.selection.terms, c)
	if len(x[c.selection.target]) == 0 {
		delete(x, c.selection.target)
	}
}

// classesFor returns the classes that select a node, or all for nil.
func (b *Board) classesFor(node *corev1.Node) (classes []*class) {
	if node == nil {
		return slices.Collect(maps.Values(b.classes))
	}
	for _, target := range []string{anyNode, node.Name} {
		for _, alike := range b.bySelection[target] {
			for first := range alike {
				if first.selects(node) {
					classes = slices.AppendSeq(classes, maps.Keys(alike))
				}
				break
			}
		}
	}
	return classes
}

// setsByKey has no empty set, and none under the key "".
type setsByKey[T comparable] map[string]sets.Set[T]

func (s setsByKey[T]) add(key string, member T) {
	if s[key] != nil {
		s[key].Insert(member)
	} else if key != "" {
		s[key] = sets.New(member)
	}
}

func (s setsByKey[T]) remove(key string, member T) {
	s[key].Delete(member)
	if len(s[key]) == 0 {
		delete(s, key)
	}
}
