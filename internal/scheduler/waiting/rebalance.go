package waiting

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// rebalanceAfter is the wait before holds are moved to a new node. It gives the node's agents time to show whether it is warming at all.
const rebalanceAfter = time.Second

// spreadOwners are the kinds whose pods kube-scheduler spreads by default.
var spreadOwners = sets.New("ReplicaSet", "StatefulSet", "ReplicationController")

// rebalance ends the holds of replicas that share a node, so that they are placed again with a new warming node to choose from.
// They were held as the nodes joined, one by one. Behind a taint, nodes that open together would each get some of every workload.
func (b *Board) rebalance(name string) {
	node := b.caches.Node(name)
	if node == nil {
		return
	}
	room := b.roomOn(node, nil)
	var piled []*class
	var anyParked, anyMissesNode bool
	for _, c := range b.warmingFor(node) {
		switch {
		case !c.ask.HasRoom(room.NodeInfo):
		case len(c.parked) > 0:
			anyParked = true
		case len(nodesOf(c.held)) < len(c.held):
			piled = append(piled, c)
			anyMissesNode = anyMissesNode || (c.held[0].isSpreadByDefault() && !nodesOf(c.held).Has(name))
		}
	}
	// A node that has holds of its own counts only once no pod is left over. Otherwise each node of a scale-up would cost every held pod a cycle.
	if len(b.onNode[name]) > 0 && (anyParked || !anyMissesNode) {
		return
	}
	for _, c := range piled {
		for _, e := range slices.Clone(c.held) {
			b.endHold(e, rebalanced, "")
		}
	}
}

func (e *entry) isSpreadByDefault() bool {
	owner := metav1.GetControllerOfNoCopy(e.pod)
	return owner != nil && spreadOwners.Has(owner.Kind)
}

func nodesOf(entries []*entry) sets.Set[string] {
	nodes := sets.New[string]()
	for _, e := range entries {
		nodes.Insert(e.node)
	}
	return nodes
}
