package status

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/cli/inquiry"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/readiness"
)

// pendingPods groups the pods for which explain would give the same answer.
type pendingPods map[string]*podGroup

type podGroup struct {
	*inquiry.Inquiry
	pods    int
	outcome inquiry.Answer
}

// waitingPods are pending for one reason that concerns agents.
type waitingPods struct {
	Pods    int            `json:"pods"`
	Reason  inquiry.Reason `json:"reason"`
	Summary string         `json:"summary"`
	// Example is one of them, as namespace/name.
	Example string `json:"example"`
	// Blocked says that time alone will not end the wait.
	Blocked bool `json:"blocked"`
}

func (p pendingPods) add(q *inquiry.Inquiry) {
	key := q.Likeness()
	if p[key] == nil {
		q.Pod = q.Pod.DeepCopy()
		p[key] = &podGroup{Inquiry: q}
	}
	p[key].pods++
}

func (p pendingPods) count() (pods int) {
	for _, group := range p {
		pods += group.pods
	}
	return pods
}

func (p pendingPods) inOrder() []*podGroup {
	return slices.SortedFunc(maps.Values(p), func(a, b *podGroup) int {
		return cmp.Or(cmp.Compare(a.Pod.Namespace, b.Pod.Namespace), cmp.Compare(a.Pod.Name, b.Pod.Name))
	})
}

// explain says why the pods wait, and needs a finished survey. With a node, it leaves out the pods that do not wait for that one.
func (p pendingPods) explain(o options) []waitingPods {
	waiting := []waitingPods{}
	for _, g := range p.inOrder() {
		g.outcome = g.Answer()
		onNode := slices.Contains(g.TaintedNodes, o.node) || slices.ContainsFunc(g.Blockers, func(b inquiry.Blocker) bool { return b.Node == o.node })
		if !g.outcome.Reason.IsFinding() || o.stuck || (o.node != "" && !onNode) {
			continue
		}
		w := waitingPods{g.pods, g.outcome.Reason, g.outcome.Summary, g.Pod.Namespace + "/" + g.Pod.Name, g.isBlocked()}
		if i := slices.IndexFunc(waiting, func(known waitingPods) bool { return known.Summary == w.Summary && known.Blocked == w.Blocked }); i >= 0 {
			waiting[i].Pods += w.Pods
		} else {
			waiting = append(waiting, w)
		}
	}
	return waiting
}

func (g *podGroup) isBlocked() bool {
	if g.outcome.Reason != inquiry.WaitsForAgent {
		return g.outcome.Reason != inquiry.RoomIsKept
	}
	closedForGood := map[string]bool{}
	for _, b := range g.Blockers {
		closedForGood[b.Node] = closedForGood[b.Node] || b.State != readiness.Warming
	}
	return len(closedForGood) > 0 && !slices.Contains(slices.Collect(maps.Values(closedForGood)), false)
}

// byNode returns, for each node, how many Pending pods it is closed to, and the blockers of those whose answer is WaitsForAgent.
// Call it after explain.
func (p pendingPods) byNode(enforcing *policy.Policy) (pods map[string]int, asked map[string][]inquiry.Blocker) {
	pods, asked = map[string]int{}, map[string][]inquiry.Blocker{}
	for _, g := range p.inOrder() {
		if len(g.Pod.Spec.SchedulingGates) > 0 {
			continue
		}
		last := ""
		for _, b := range g.Blockers {
			if !enforcing.Enforces(b.Agent) {
				continue
			}
			if b.Node != last {
				pods[b.Node], last = pods[b.Node]+g.pods, b.Node
			}
			if g.outcome.Reason == inquiry.WaitsForAgent && b.State != readiness.Missing {
				asked[b.Node] = append(asked[b.Node], b)
			}
		}
	}
	return pods, asked
}

// countFor returns a function that counts the pods to which a blocker closes its node. Call it after explain.
func (p pendingPods) countFor(enforcing *policy.Policy) func(inquiry.Blocker) int {
	type key struct{ node, agent string }
	// An agent without a DaemonSet, such as csi, has a row for each driver or handler.
	keyOf := func(b inquiry.Blocker) key { return key{b.Node, cmp.Or(b.DaemonSet, b.Agent+" "+b.Detail)} }
	groups := map[key]sets.Set[*podGroup]{}
	for _, g := range p {
		for _, b := range g.Blockers {
			if len(g.Pod.Spec.SchedulingGates) > 0 || !enforcing.Enforces(b.Agent) {
				continue
			}
			// The key is the DaemonSet, so a pod that needs it by inference also counts for any other agent that has that DaemonSet.
			k := keyOf(b)
			if groups[k] == nil {
				groups[k] = sets.New[*podGroup]()
			}
			groups[k].Insert(g)
		}
	}
	return func(b inquiry.Blocker) (pods int) {
		for g := range groups[keyOf(b)] {
			pods += g.pods
		}
		return pods
	}
}
