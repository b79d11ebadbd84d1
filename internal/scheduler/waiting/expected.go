package waiting

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/daemongate/daemongate/internal/needs"
)

// Expectation lists the pods that are expected to go to a warming node once it opens.
type Expectation struct {
	// Pods are those that are held there, and then the parked ones that are next in line.
	Pods []*corev1.Pod
	// DaemonSets are what they need beyond the configured agents.
	DaemonSets []types.NamespacedName
	// FreeSlots is how many more pods the node could take.
	FreeSlots int
}

// Waiting reports whether any pod is held or parked.
func (b *Board) Waiting() (waiting bool) {
	b.locked(func() { waiting = len(b.classes) > 0 })
	return waiting
}

// Expect returns the pods that are expected on a warming node, apart from parked ones for which elsewhere is true.
// Pass the node as it will be without its start-up taints.
func (b *Board) Expect(p *Profile, node *corev1.Node, elsewhere func(*corev1.Pod) bool) (x Expectation) {
	b.locked(func() {
		classes := slices.DeleteFunc(b.warmingFor(node), func(c *class) bool { return c.profile != p })
		if len(classes) == 0 {
			return
		}
		room := b.roomWithNeighbours(node, nil)
		expect := func(e *entry) {
			room.Add(e.pod)
			x.Pods, x.DaemonSets = append(x.Pods, e.pod), append(x.DaemonSets, e.class.needs.DaemonSets...)
			for _, guess := range e.class.needs.Guesses {
				x.DaemonSets = append(x.DaemonSets, guess.DaemonSet)
			}
		}
		for _, e := range b.heldOn(node.Name) {
			expect(e)
		}
		// Leave out a class that is about to be held, since its pods may be held on another node.
		classes = slices.DeleteFunc(classes, func(c *class) bool { return len(c.parked) == 0 || len(c.waits) == 0 || c.holdDue })
		slices.SortFunc(classes, func(x, y *class) int { return byRank(x.parked[0], y.parked[0]) })
		for _, c := range classes {
			for _, e := range c.parked {
				if elsewhere(e.pod) {
					continue
				}
				if !p.Admits(room.NodeInfo, e.pod, p.Tracker.Awaited(node, c.needs)) || room.Repels(e.pod) {
					break
				}
				expect(e)
			}
		}
		x.FreeSlots = p.slotsBeside(node, len(room.Pods))
	})
	return x
}

// FreeSlots returns how many more pods a node could take, beside those that are bound, held or on their way.
func (b *Board) FreeSlots(p *Profile, node *corev1.Node) (slots int) {
	b.locked(func() { slots = p.slotsBeside(node, len(b.caches.BoundPods(node.Name))+len(b.onNode[node.Name])) })
	return slots
}

func (p *Profile) slotsBeside(node *corev1.Node, pods int) int {
	daemons := max(p.Tracker.KeptPods(node.Name), len(p.Tracker.Awaited(node, needs.Needs{})))
	return int(node.Status.Allocatable.Pods().Value()) - pods - daemons
}
