package policy

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// AllAgents is the Agent of an Override for every agent.
const AllAgents = "*"

// Override lets nodes fail open for an agent, for a while.
type Override struct {
	// Agent is an agent's name, namespace/name of a DaemonSet that pods name, or AllAgents.
	Agent string
	// Node, if it is set, and Selector choose the nodes.
	Node     string
	Selector labels.Selector
	Until    time.Time
}

// Opens reports whether the override is in force for the node, and for one of the given agent or DaemonSet names.
func (o Override) Opens(node *corev1.Node, now time.Time, names ...string) bool {
	return now.Before(o.Until) && (o.Agent == AllAgents || slices.Contains(names, o.Agent)) &&
		(o.Node == "" || o.Node == node.Name) && o.Selector.Matches(labels.Set(node.Labels))
}

// ChoosesNodes reports whether the override is limited to a node or a selector.
func (o Override) ChoosesNodes() bool { return o.Node != "" || !o.Selector.Empty() }
