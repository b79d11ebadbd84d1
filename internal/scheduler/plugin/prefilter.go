package plugin

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/volumerestrictions"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/rejection"
	"github.com/daemongate/daemongate/internal/room"
	"github.com/daemongate/daemongate/internal/room/fit"
	"github.com/daemongate/daemongate/internal/scheduler/upstream"
	"github.com/daemongate/daemongate/internal/scheduler/waiting"
)

// PreFilter works out the pod's needs and which nodes to look at. It skips Filter where no node could fail it.
func (p *Plugin) PreFilter(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, nodes []fwk.NodeInfo) (*kube.PreFilterResult, *fwk.Status) {
	select {
	case <-p.synced:
	case <-ctx.Done():
		return nil, fwk.AsStatus(ctx.Err())
	}
	p.marks.await(pod)
	if upstream.IsBoundAlready(pod, p.caches.Pod(pod)) {
		return nil, unresolvable("it is bound already")
	}
	if upstream.HasMiscountedClaim(p.handle, p.caches.Claims, pod, nodes) {
		return nil, unresolvable(volumerestrictions.ErrReasonReadWriteOncePodConflict)
	}
	c := &cycle{nodes: nodes, ports: upstream.HostPorts(pod), unconcerned: true, demand: sync.OnceValue(func() room.Demand { return room.DemandOf(pod) })}
	state.Write(cycleKey, &cycleState{cycle: c})
	if c.resize = pod.Spec.NodeName != ""; c.resize {
		// End the node's holds: preemption must not pick a held pod, and their room may be all that the resize lacks.
		p.board.Vacate(pod.Spec.NodeName)
		return nil, nil
	}
	c.promised, c.takers = p.neighbours.Promises(), p.neighbours.TakersOf(pod)
	if !p.policy.Audit {
		p.plan(ctx, state, c, pod)
	}
	if status := p.rejectOutright(c, pod); status != nil {
		c.skipped = true
		return nil, status
	}
	if c.unconcerned && c.ports == nil && len(c.promised) == 0 && c.takers == nil {
		return nil, fwk.NewStatus(fwk.Skip)
	}
	if status := p.hideClosedNodesFromSpread(ctx, state, c, pod); status != nil || !c.Brief {
		return nil, status
	}
	candidates := p.candidates(c, pod)
	if c.skipped = len(candidates) == 0; c.skipped {
		return nil, reject(rejection.Retry, "no node has changed for it")
	}
	return &kube.PreFilterResult{NodeNames: candidates}, nil
}

func (p *Plugin) plan(ctx context.Context, state fwk.CycleState, c *cycle, pod *corev1.Pod) {
	c.Plan = p.board.Begin(p.profile, pod)
	unready := p.tracker.UnreadyAgents(len(c.nodes))
	// An agent that is ready everywhere still matters to a pod that could evict it.
	c.needs, c.fault = p.resolver.Of(cmp.Or(p.caches.Pending(pod), pod), unready.Union(p.tracker.AgentsBelow(corev1helpers.PodPriority(pod))))
	c.keepingRoom = p.tracker.KeepingRoom()
	c.unconcerned = c.needs.None() && len(c.keepingRoom) == 0 && !c.Brief && !p.board.Holding() && (unready.IsEmpty() || !c.OthersWait)
	if c.unconcerned {
		c.Lowest = readiness.Open
		return
	}
	c.unreadyNodes = p.tracker.ClosedTo(c.needs, len(c.nodes))
	c.countsHolds = slices.ContainsFunc(p.board.HoldsCountedBy(pod), p.isInSnapshot)
	c.MayHold = c.MayHold && p.mayHold && p.policy.HoldTimeout > 0 && fit.CanHold(pod) && !p.board.WouldSway(pod)
	// Allow nodes that fail open at once. A gang gets no second cycle for that, since one member's failure rejects the others.
	if nominated := p.nodeInfo(pod.Status.NominatedNodeName); fit.InGang(pod) || (nominated != nil && p.access(c, nominated) == readiness.LastResort) {
		c.Lowest = readiness.LastResort
	}
	c.keepers = sync.OnceValue(func() waiting.Keepers { return p.board.KeepersAgainst(p.profile, pod) })
	probe := probe{p, state, c, pod}
	c.readyNode = sync.OnceValue(func() string { return probe.readyNode(ctx) })
	c.nodeBehindHolds = sync.OnceValue(func() string { return probe.nodeBehindHolds(ctx) })
	c.warmingNode = sync.OnceValue(func() string { return probe.warmingNode(ctx) })
}

// rejectOutright returns a rejection if the pod is sure to fail without running the filters, or else nil.
func (p *Plugin) rejectOutright(c *cycle, pod *corev1.Pod) *fwk.Status {
	switch {
	case c.fault != nil:
		return refusal(nil, c.fault)
	case c.countsHolds && !fit.OnlyRepels(pod):
		// A held pod may yet go elsewhere, so no placement may depend on it. Anti-affinity is exempt: it still holds once that pod has left.
		return reject(rejection.Retry, "its affinity or spread counts pods that are just leaving a warming node")
	case p.profile.Known && !c.Brief:
		return p.verdicts.recall(c, pod, func() bool { return p.isRuledOutEverywhere(c, pod) })
	}
	return nil
}

func (p *Plugin) isRuledOutEverywhere(c *cycle, pod *corev1.Pod) bool {
	for range p.mayFit(c, pod) {
		return false
	}
	return len(p.board.GivingWay(p.profile, pod, c.needs)) == 0
}

// candidates returns the nodes that are not ruled out.
func (p *Plugin) candidates(c *cycle, pod *corev1.Pod) sets.Set[string] {
	candidates := sets.KeySet(p.board.GivingWay(p.profile, pod, c.needs))
	for info := range p.mayFit(c, pod) {
		if p.access(c, info) >= min(c.Lowest, readiness.LastResort) {
			candidates.Insert(info.Node().Name)
		}
	}
	return candidates
}

func (p *Plugin) mayFit(c *cycle, pod *corev1.Pod) iter.Seq[fwk.NodeInfo] {
	if fit.InGang(pod) {
		// Use a fresh Sieve: it caches nodes by generation, and a gang's trial placements change nodes without changing that.
		return new(fit.Sieve).MayFit(fit.AskOf(pod), c.nodes)
	}
	return p.sieve.MayFit(fit.AskOf(pod), c.nodes)
}

func (p *Plugin) access(c *cycle, info fwk.NodeInfo) readiness.Access {
	if !c.mayBeUnready(info.Node().Name) {
		return readiness.Open
	}
	return p.tracker.Access(info.Node(), c.needs)
}

func (p *Plugin) isInSnapshot(assumed *corev1.Pod) bool {
	info := p.nodeInfo(assumed.Spec.NodeName)
	return info != nil && slices.ContainsFunc(info.GetPods(), func(there fwk.PodInfo) bool { return there.GetPod().UID == assumed.UID })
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
