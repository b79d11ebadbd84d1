package waiting

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/room/fit"
)

// passedOver is the first node on which a younger pod has taken a class's room, or "". The class keeps its place on all other nodes.
type passedOver string

func (p *passedOver) note(node string) { *p = cmp.Or(*p, passedOver(node)) }

func (p passedOver) keepsPlaceOn(node string) bool { return p != "" && string(p) != node }

// Keepers are the waiting pods that outrank a given pod. Their room on a warming node is reserved.
// Otherwise the given pod would take that room now, and then either be evicted or keep them out for good.
type Keepers struct {
	pod     *corev1.Pod
	ask     fit.Ask
	keepers []keeper
}

type keeper struct {
	*class
	first rank
	// pod is any one of them.
	pod   *corev1.Pod
	count int
	// heldOn counts, by node, the pods in count that are held and so have their room already.
	heldOn map[string]int
	// passed is a copy of class.passedOverOn, which may change once the Board is unlocked.
	passed passedOver
}

// KeepersAgainst returns the waiting pods that outrank the pod.
func (b *Board) KeepersAgainst(p *Profile, pod *corev1.Pod) (k Keepers) {
	b.locked(func() { k = keepersAmong(b.classesFor(nil), b.contenderOf(p, pod)) })
	return k
}

func keepersAmong(classes []*class, to contender) (k Keepers) {
	for _, c := range classes {
		// Needs that a pod picks for itself reserve no room: by naming any DaemonSet or Service, a tenant could keep a node warming at will.
		if c == to.class || c.selection.target != anyNode || c.needs.None() || len(c.needs.DaemonSets) > 0 || slices.ContainsFunc(c.needs.Guesses, func(g needs.Guess) bool { return g.OfTenant }) {
			continue
		}
		next := keeper{class: c, passed: c.passedOverOn}
		next.count, _ = slices.BinarySearchFunc(c.parked, to.rank, func(e *entry, r rank) int { return e.rank.compare(r) })
		// A more urgent pod that is held elsewhere would move here if this node opened first.
		if len(c.held) > 0 && c.ask.Priority > to.priority {
			next.first, next.pod, next.count, next.heldOn = c.held[0].rank, c.held[0].pod, next.count+len(c.held), map[string]int{}
			for _, e := range c.held {
				next.heldOn[e.node]++
			}
		} else if next.count > 0 {
			next.first, next.pod = c.parked[0].rank, c.parked[0].pod
		}
		if next.count > 0 {
			k.keepers = append(k.keepers, next)
		}
	}
	if len(k.keepers) == 0 || to.mayStartAnAgent() {
		return Keepers{}
	}
	slices.SortFunc(k.keepers, func(x, y keeper) int { return x.first.compare(y.first) })
	k.pod, k.ask = to.pod, fit.AskOf(to.pod)
	return k
}

// Blockers returns what the keepers wait for on a node, if they leave no room there for the pod.
func (k Keepers) Blockers(info fwk.NodeInfo) []readiness.Verdict {
	crowded := k.crowded(info, func(c keeper) bool {
		return c.first.priority > k.ask.Priority || c.passed.keepsPlaceOn(info.Node().Name)
	})
	if len(crowded) == 0 {
		return nil
	}
	return crowded[0].profile.Tracker.Blockers(info.Node(), crowded[0].needs)
}

// crowded subtracts the chosen keepers from the node's free room, and returns those that fit if they leave no room for the pod.
func (k Keepers) crowded(info fwk.NodeInfo, chosen func(keeper) bool) (seated []keeper) {
	if len(k.keepers) == 0 {
		return nil
	}
	free, hasRival := k.ask.FreeOn(info), false
	for _, c := range k.keepers {
		if !chosen(c) || c.access(info.Node()) != readiness.Holdable {
			continue
		}
		wanted := c.count - c.heldOn[info.Node().Name]
		seats := free.Take(c.ask, wanted)
		if seats == 0 && len(seated) == 0 && c.ask.Priority > k.ask.Priority {
			// The keeper may preempt pods that this one may not.
			withVictims := c.ask.FreeOn(info)
			if seats = withVictims.Take(c.ask, wanted); seats > 0 {
				free = withVictims
			}
		}
		if seats > 0 {
			seated = append(seated, c)
			hasRival = hasRival || fit.Rivals(info, k.pod, c.pod, seats, c.profile.Caches.NamespaceLabels)
		}
	}
	if !hasRival && free.Take(k.ask, 1) == 1 {
		return nil
	}
	return seated
}

// PassOver notes the keepers whose room the pod takes on a node. From then on they keep their place on all others.
func (b *Board) PassOver(k Keepers, info fwk.NodeInfo) {
	if crowded := k.crowded(info, func(keeper) bool { return true }); len(crowded) > 0 {
		b.locked(func() {
			for _, c := range crowded {
				c.passedOverOn.note(info.Node().Name)
			}
		})
	}
}

// warmingFor returns the classes for which a node is warming.
func (b *Board) warmingFor(node *corev1.Node) []*class {
	return slices.DeleteFunc(b.classesFor(node), func(c *class) bool { return c.access(node) != readiness.Holdable })
}

// retryKeptOut retries the classes that were rejected for reserved room, after a change that may have freed it.
func (b *Board) retryKeptOut() {
	b.cycle.roomFreed = true
	for c := range b.keptOut {
		b.keptOut.Delete(c)
		b.markDue(c, anyNode)
	}
}
