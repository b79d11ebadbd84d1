package waiting

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"

	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/readiness"
)

// rank orders pods as the queue does: by priority, and then by age.
type rank struct {
	priority int32
	created  time.Time
	// entered breaks the tie between pods that were made within one second.
	entered uint64
}

func (b *Board) rankOf(pod *corev1.Pod) rank {
	if e := b.entries[pod.UID]; e != nil {
		return e.rank
	}
	return rank{corev1helpers.PodPriority(pod), pod.CreationTimestamp.Time, b.entered}
}

func (r rank) compare(other rank) int {
	return cmp.Or(cmp.Compare(other.priority, r.priority), r.created.Compare(other.created), cmp.Compare(r.entered, other.entered))
}

func byRank(x, y *entry) int { return x.rank.compare(y.rank) }

// contender is a pod that wants room on a node, and could start there now.
type contender struct {
	rank
	pod     *corev1.Pod
	profile *Profile
	// class is nil for a pod that is not on the Board.
	class  *class
	isHeld bool
}

func (e *entry) contender() contender {
	return contender{e.rank, e.pod, e.profile, e.class, e.phase == held}
}

func (b *Board) contenderOf(p *Profile, pod *corev1.Pod) contender {
	if e := b.entries[pod.UID]; e != nil {
		return e.contender()
	}
	return contender{rank: b.rankOf(pod), pod: pod, profile: p}
}

// mayStartAnAgent reports whether an agent may need this pod in order to start, as it needs its operator. No room is reserved against such a pod.
func (c contender) mayStartAnAgent() bool {
	return needs.DaemonSetOf(c.pod) != nil || c.pod.Spec.HostNetwork || c.profile.Tracker.HasAgentIn(c.pod.Namespace)
}

// canStart reports whether a held pod's agents are ready.
func (e *entry) canStart() bool {
	return e.profile.Tracker.Access(e.hold.node, e.class.needs) == readiness.Open
}

// givesWay reports whether a held pod must leave its room to the contender. At equal priority, a younger
// contender may pass only a held pod whose agents are not ready, and may pass its class on only one node.
func (e *entry) givesWay(to contender) bool {
	switch {
	case e.rank.priority != to.priority:
		return e.rank.priority < to.priority
	case e.class == to.class:
		return false
	case to.compare(e.rank) < 0 && !to.isHeld:
		return true
	}
	return !e.canStart() && (!e.class.passedOverOn.keepsPlaceOn(e.node) || to.mayStartAnAgent())
}

// GivingWay returns the holds that must leave their room to the pod, by node, on the nodes that it could use.
func (b *Board) GivingWay(p *Profile, pod *corev1.Pod, needed needs.Needs) map[string][]*corev1.Pod {
	holds := map[string][]*corev1.Pod{}
	if !b.Holding() {
		return holds
	}
	b.locked(func() {
		to := b.contenderOf(p, pod)
		for name, entries := range b.onNode {
			if node := b.caches.Node(name); node == nil || p.Tracker.Access(node, needed) < readiness.LastResort {
				continue
			}
			for e := range entries {
				if e.phase == leaving || (e.phase == held && e.givesWay(to)) {
					holds[name] = append(holds[name], e.hold.assumed)
				}
			}
		}
	})
	return holds
}

// makeWay ends the holds on a node that give way to a pod, the last in rank first. It stops once the
// pod has room. If the pod had room all along, something else is in its way, and all of them end.
func (b *Board) makeWay(e *entry, name string) {
	node := b.caches.Node(name)
	if node == nil {
		return
	}
	holds, room, ask := b.heldOn(name), b.roomOn(node, nil), e.class.ask
	ask.Preempts = false
	hasRoom := func() bool { return ask.HasRoom(room.NodeInfo, podsOf(b.heldOn(name))...) }
	hadRoom := hasRoom()
	if hadRoom && slices.ContainsFunc(b.onNode[name].UnsortedList(), func(h *entry) bool { return h.phase == leaving }) {
		return
	}
	for _, h := range slices.Backward(holds) {
		if h.givesWay(e.contender()) && (hadRoom || !hasRoom()) {
			if byRank(h, e) < 0 {
				h.class.passedOverOn.note(name)
			}
			if h.rank.priority < e.rank.priority {
				b.endHold(h, preempted, "")
			} else {
				b.endHold(h, noRoom, "")
			}
		}
	}
}

// MustYield reports whether a more urgent pod is about to have its turn on the node, and would evict this one there.
func (b *Board) MustYield(pod *corev1.Pod, node string) (must bool) {
	priority := corev1helpers.PodPriority(pod)
	b.locked(func() {
		for c := range b.due {
			if c.ask.Priority > priority {
				isNext := len(b.leaving) > 0 || (c.due.Has(node) && !c.isResting())
				must = must || (isNext && b.mayTry(c, node))
			}
		}
		for c, since := range b.woken {
			isNext := len(c.parked) > 0 && time.Since(since) < turnPatience
			must = must || (isNext && c.ask.Priority > priority && c.access(b.caches.Node(node)) >= readiness.LastResort)
		}
	})
	return must
}

func (c *class) isDueOn(node string) bool { return c.due.Has(node) || c.due.Has(anyNode) }

// mayTry reports whether the class's next turn would look at the node.
func (b *Board) mayTry(c *class, node string) bool {
	return c.isDueOn(node) && c.access(b.caches.Node(node)) >= readiness.LastResort
}

// Claims returns, by node, the other parked pods of at least the same priority that wait for a warming node instead of preempting.
func (b *Board) Claims(except *corev1.Pod) map[string][]*corev1.Pod {
	claims := map[string][]*corev1.Pod{}
	b.locked(func() {
		for _, e := range b.entries {
			if e.claim != "" && e.phase == parked && e.pod.UID != except.UID && e.rank.priority >= corev1helpers.PodPriority(except) {
				claims[e.claim] = append(claims[e.claim], e.pod)
			}
		}
	})
	return claims
}
