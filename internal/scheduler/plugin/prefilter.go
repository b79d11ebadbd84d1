package plugin

import (
	"context"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/volumerestrictions"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/rejection"
	"github.com/daemongate/daemongate/internal/room"
	"github.com/daemongate/daemongate/internal/room/fit"
	"github.com/daemongate/daemongate/internal/scheduler/upstream"
	"github.com/daemongate/daemongate/internal/scheduler/waiting"
)

// spreadKey is written for a pod under hard spread, also where that comes from the profile's default constraints.
const spreadKey fwk.StateKey = "PreFilter" + names.PodTopologySpread

// PreFilter works out the pod's needs and which nodes to look at. It skips Filter where no node could fail it.
func (p *Plugin) PreFilter(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, nodes []fwk.NodeInfo) (*kube.PreFilterResult, *fwk.Status) {
	select {
	case <-p.synced:
	case <-ctx.Done():
		return nil, fwk.AsStatus(ctx.Err())
	}
	if upstream.IsBoundAlready(pod, p.caches.Pod(pod)) {
		return nil, unresolvable("it is bound already")
	}
	if p.countsHeldPods(pod) {
		return nil, reject(rejection.Retry, "its affinity or spread counts pods that are just leaving a warming node")
	}
	if upstream.HasMiscountedClaim(p.handle, p.caches.Claims, pod, nodes) {
		return nil, unresolvable(volumerestrictions.ErrReasonReadWriteOncePodConflict)
	}
	c := &cycle{nodes: nodes, ports: upstream.HostPorts(pod), demand: sync.OnceValue(func() room.Demand { return room.DemandOf(pod) })}
	state.Write(cycleKey, &cycleState{cycle: c})
	if p.policy.Audit {
		c.Unconcerned = true
		return nil, skipUnlessPorts(c)
	}
	closed := p.tracker.UnreadyAgents(len(nodes))
	// An agent that is ready everywhere still matters to a pod that could evict it.
	closed = closed.Union(p.tracker.AgentsBelow(corev1helpers.PodPriority(pod)))
	c.keepingRoom = p.tracker.KeepingRoom()
	roomMatters := len(c.keepingRoom) > 0 ||
		slices.ContainsFunc(*p.allBoards, func(other *waiting.Board) bool { return other != p.board && other.Holding() })
	var fault error
	c.Plan, fault = p.board.Begin(pod, closed, roomMatters)
	if fault != nil {
		return nil, refusal(nil, fault)
	}
	if c.Unconcerned {
		return nil, skipUnlessPorts(c)
	}
	c.unreadyNodes = p.tracker.ClosedTo(c.Needs, len(nodes))
	c.MayHold = c.MayHold && p.canCheckAgain(pod)
	// The scheduler stops at a sample of the nodes, and could miss the one that is ready.
	c.readyNode = sync.OnceValue(func() string { return p.probe(ctx, state, c, pod, nodes, readiness.Open) })
	c.nodeBehindHolds = sync.OnceValue(func() string { return p.probe(ctx, state, c, pod, p.unreadyInfos(c), readiness.Open) })
	c.warmingNode = sync.OnceValue(func() string { return p.probe(ctx, state, c, pod, p.unreadyInfos(c), readiness.Holdable) })

	limit := &kube.PreFilterResult{}
	c.Attempt, limit.NodeNames = p.chooseAttempt(c, pod)
	return limit, nil
}

// skipUnlessPorts ends an unconcerned cycle's PreFilter. Filter has only host ports to check in one.
func skipUnlessPorts(c *cycle) *fwk.Status {
	if c.ports != nil {
		return nil
	}
	return fwk.NewStatus(fwk.Skip)
}

// canCheckAgain reports whether the Board can tell, with no further cycle, that the pod still fits its node.
// It cannot ask an extender, and a holdTimeout of 0s may stand for some other filter that it cannot repeat.
func (p *Plugin) canCheckAgain(pod *corev1.Pod) bool {
	return p.policy.HoldTimeout > 0 && fit.CanHold(pod) && len(p.handle.Extenders()) == 0
}

// countsHeldPods ends the holds that the pod's rules would count, and reports whether this cycle still sees any.
func (p *Plugin) countsHeldPods(pod *corev1.Pod) (counts bool) {
	for _, board := range *p.allBoards {
		for _, held := range board.EndHoldsCountedBy(pod) {
			info := p.nodeInfo(held.Spec.NodeName)
			counts = counts || (info != nil && slices.ContainsFunc(info.GetPods(), func(there fwk.PodInfo) bool { return there.GetPod().UID == held.UID }))
		}
	}
	return counts
}

// chooseAttempt also returns the nodes that the attempt is limited to, if it is. A limited
// cycle that fails costs a write and another cycle, so one that is sure to fail is an ordinary one.
func (p *Plugin) chooseAttempt(c *cycle, pod *corev1.Pod) (waiting.Attempt, sets.Set[string]) {
	hasAccess := func(info fwk.NodeInfo, access readiness.Access) bool {
		return info != nil && p.tracker.Access(info.Node(), c.Needs) == access
	}
	switch {
	case c.Attempt == waiting.LastResort, hasAccess(p.nodeInfo(pod.Status.NominatedNodeName), readiness.LastResort):
		return waiting.LastResort, nil
	case fit.InGang(pod):
		// One member's failed cycle rejects the others, so they could never all reach a second.
		return waiting.LastResort, nil
	case c.Attempt == waiting.Offered:
		if info := p.nodeInfo(c.Offer); hasAccess(info, readiness.Open) && p.board.Admits(info, pod, nil) {
			return waiting.Offered, sets.New(c.Offer)
		}
	case c.Attempt == waiting.Holding && c.MayHold:
		warming, hasRoom := sets.New[string](), false
		for _, info := range p.unreadyInfos(c) {
			if hasAccess(info, readiness.Holdable) {
				warming.Insert(info.Node().Name)
				hasRoom = hasRoom || p.hasRoomToHold(c, pod, info)
			}
		}
		if hasRoom {
			return waiting.Holding, warming
		}
	}
	return waiting.Ordinary, nil
}

// hasRoomToHold keeps held pods out of the room of the agents' pods, or the node could never open.
func (p *Plugin) hasRoomToHold(c *cycle, pod *corev1.Pod, info fwk.NodeInfo) bool {
	return p.board.Admits(info, pod, p.tracker.Awaited(info.Node(), c.Needs))
}

// nodeInfo returns nil for a node that the cycle's snapshot lacks.
func (p *Plugin) nodeInfo(name string) fwk.NodeInfo {
	if info, err := p.handle.SnapshotSharedLister().NodeInfos().Get(name); err == nil {
		return info
	}
	return nil
}

// unreadyInfos returns the nodes that may be closed to the cycle's pod.
func (p *Plugin) unreadyInfos(c *cycle) (infos []fwk.NodeInfo) {
	if c.unreadyNodes == nil {
		return c.nodes
	}
	for name := range c.unreadyNodes {
		if info := p.nodeInfo(name); info != nil {
			infos = append(infos, info)
		}
	}
	return infos
}
