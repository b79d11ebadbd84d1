package waiting

import (
	"cmp"
	"slices"
	"sort"

	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/room"
	"github.com/daemongate/daemongate/internal/room/fit"
)

// bid is pods of one class that want room on a node: one that is held here, or any number from elsewhere.
type bid struct {
	*class
	pods       []*entry
	here, open bool
}

// shares is who gets a node's room. Working it out changes nothing on the Board.
type shares struct{ release, noRoom, offers []*entry }

func (b *Board) canUse(c *class, node *corev1.Node) bool {
	return node != nil && b.tracker.Access(node, c.needs) >= readiness.LastResort
}

func (b *Board) bidsFromElsewhere(node *corev1.Node) (bids []*bid) {
	for _, c := range b.classesFor(node) {
		if b.canUse(c, node) && c.selects(node) && !b.declined[node.Name].Has(c) {
			bids = append(bids, &bid{class: c, open: b.tracker.Access(node, c.needs) == readiness.Open})
		}
	}
	slices.SortFunc(bids, func(x, y *bid) int { return byPriorityThenAge(x.members[0], y.members[0]) })
	return bids
}

// lineUp puts a class's parked pods first, and then its newest holds, which are likely to last longest.
func (b *Board) lineUp(c *bid, node string) (line []*entry) {
	for _, e := range c.members {
		// Any other pod has had a cycle that saw the node as it is, and the plugin that rejected it there has the queue wake it.
		if _, stale := b.stale[e]; e.offer == "" && (stale || e.phase == returning || (c.open && e.next == Holding)) {
			line = append(line, e)
		}
	}
	for _, e := range slices.Backward(c.members) {
		// One whose own node is open is about to be released there.
		if c.open && e.phase == held && e.node != node && b.tracker.Access(e.hold.node, c.needs) != readiness.Open {
			line = append(line, e)
		}
	}
	return line
}

// rank is the order in which room is shared: by priority, and among equals first the pods that can start at once.
func rank(priority int32, open bool) int64 {
	if open {
		return 2*int64(priority) + 1
	}
	return 2 * int64(priority)
}

// GivingWay returns the holds on a node that rank below a pod which has this access there.
func (b *Board) GivingWay(node string, pod *corev1.Pod, access readiness.Access) (holds []*corev1.Pod) {
	b.locked(func() {
		for e := range b.onNode[node] {
			if b.holds.Has(e) && rank(priorityOf(e), false) < rank(corev1helpers.PodPriority(pod), access == readiness.Open) {
				holds = append(holds, e.hold.assumed)
			}
		}
	})
	return holds
}

// share goes by rank. Within one, the pods that are held here come first. Then the classes
// take turns, since replicas that spread, or shun each other, seldom fit one node together.
func (b *Board) share(node *corev1.Node, bids []*bid) (s shares) {
	if !slices.ContainsFunc(bids, func(c *bid) bool { return c.open || !c.here || len(b.tracker.Awaited(node, c.needs)) > 0 }) && b.tracker.KeptPods(node.Name) == 0 {
		return s
	}
	room := b.roomOn(node, nil)
	slices.SortStableFunc(bids, func(x, y *bid) int { return cmp.Compare(rank(y.priority, y.open), rank(x.priority, x.open)) })
	for len(bids) > 0 {
		c := bids[0]
		bids = bids[1:]
		switch e := b.seatNext(room, node, c); {
		case c.here && e == nil:
			s.noRoom = append(s.noRoom, c.pods...)
		case c.here && c.open:
			s.release = append(s.release, e)
		case !c.here && e != nil:
			s.offers = append(s.offers, e)
			behindEquals := sort.Search(len(bids), func(i int) bool { return rank(bids[i].priority, bids[i].open) < rank(c.priority, c.open) })
			bids = slices.Insert(bids, behindEquals, c)
		}
	}
	return s
}

// Admits reports whether the node takes the pod beside the awaited pods, and beside the room that it keeps.
func (b *Board) Admits(info fwk.NodeInfo, pod *corev1.Pod, awaited []*corev1.Pod) bool {
	trial := fit.WithAwaited(info, pod, awaited)
	return fit.Admits(trial, pod) && len(b.tracker.CrowdedOut(trial, pod, func() room.Demand { return room.DemandOf(pod) })) == 0
}

// seatNext gives room to the next pod of a bid that seems to fit, if there is one.
func (b *Board) seatNext(room *fit.Room, node *corev1.Node, c *bid) *entry {
	if !b.Admits(room.NodeInfo, c.members[0].pod, b.tracker.Awaited(node, c.needs)) {
		return nil
	}
	if c.pods == nil {
		c.pods = b.lineUp(c, node.Name)
	}
	// Replicas can differ in their labels.
	i := slices.IndexFunc(c.pods, func(e *entry) bool { return !room.Repels(e.pod) })
	if i < 0 {
		return nil
	}
	e := c.pods[i]
	c.pods = c.pods[i+1:]
	room.Add(e.pod)
	return e
}

// roomOn counts all but one entry, which may be nil, and the held pods. Other schedulers cannot see those, and may have given their room away.
func (b *Board) roomOn(node *corev1.Node, except *entry) *fit.Room {
	room := fit.NewRoom(node, b.caches.NamespaceLabels)
	room.Add(b.caches.boundPods(node.Name)...)
	for e := range b.onNode[node.Name].Union(b.offers[node.Name]) {
		if e != except && (e.phase == binding || e.offer == node.Name) {
			room.Add(e.pod)
		}
	}
	for _, pod := range b.caches.boundPods(repelsBeyondNode) {
		if on := b.caches.node(pod.Spec.NodeName); on != nil {
			room.AddNeighbour(pod, on)
		}
	}
	return room
}
