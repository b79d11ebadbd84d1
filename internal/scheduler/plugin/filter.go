package plugin

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/rejection"
	"github.com/daemongate/daemongate/internal/scheduler/report"
	"github.com/daemongate/daemongate/internal/scheduler/upstream"
	"github.com/daemongate/daemongate/internal/scheduler/waiting"
)

const notEnabled = "plugin " + Name + " is enabled in part only: enable it under multiPoint"

// Filter rejects a node on which an agent that the pod needs is not ready, unless
// the attempt is for such nodes, and one whose room is kept for a DaemonSet.
//
// It never returns Error, whose reason autoscalers ignore, and never shares a
// Status, which the framework writes to.
func (p *Plugin) Filter(_ context.Context, state fwk.CycleState, pod *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	s := read[*cycleState](state, cycleKey)
	if s == nil {
		return unresolvable(notEnabled)
	}
	if status := upstream.FilterPorts(state, s.ports, info); status != nil || s.Unconcerned {
		return status
	}
	if s.purpose == placing {
		if status := p.filterAgents(state, s.cycle, pod, info); status != nil {
			return status
		}
	}
	if s.purpose != evicting {
		return p.filterRoom(s, pod, info)
	}
	if status := filterNeededVictims(s, pod, info); status != nil {
		return status
	}
	if status := p.filterVictimsNode(s.cycle, info.Node()); status != nil {
		return status
	}
	return p.filterHeldVictims(s, info.Node())
}

func (p *Plugin) filterAgents(state fwk.CycleState, c *cycle, pod *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	if c.unreadyNodes != nil && !c.unreadyNodes.Has(info.Node().Name) {
		return nil
	}
	switch p.tracker.Access(info.Node(), c.Needs) {
	case readiness.Open:
		return nil
	case readiness.LastResort:
		if c.Attempt == waiting.LastResort && c.readyNode() == "" {
			return nil
		}
		c.found.lastResort.Store(true)
	case readiness.Holdable:
		if _, noSpread := state.Read(spreadKey); noSpread != nil && c.MayHold && p.hasRoomToHold(c, pod, info) {
			if c.Attempt == waiting.Holding {
				return nil
			}
			c.found.roomToHold.Store(true)
		}
	}
	return refusal(p.tracker.Blockers(info.Node(), c.Needs), nil)
}

// filterVictimsNode is asked about a node where the pod would fit once others are evicted. Nothing undoes an eviction.
func (p *Plugin) filterVictimsNode(c *cycle, node *corev1.Node) *fwk.Status {
	if c.Attempt.Limited() {
		return reject(rejection.Preemption, "node(s) where preemption waits for a look at all nodes")
	}
	access := p.tracker.Access(node, c.Needs)
	if access == readiness.LastResort {
		c.found.lastResort.Store(true)
	}
	if access != readiness.Open && (access != readiness.LastResort || c.Attempt != waiting.LastResort) {
		return refusal(p.tracker.Blockers(node, c.Needs), nil)
	}
	if c.found.lacksOnlyKeptRoom.Load() {
		return reject(rejection.Preemption, "node(s) where preemption waits until it is known whether kept room is used")
	}
	if c.nodeBehindHolds() != "" {
		return reject(rejection.Preemption, "node(s) where preemption is needless, since a ready node is about to have room")
	}
	if c.DelayPreemption && c.warmingNode() != "" {
		c.found.deferred.Store(true)
		return reject(rejection.Preemption, "node(s) where preemption waits up to "+p.policy.PreemptAfter.String()+" (preemptAfter) for a warming node")
	}
	return nil
}

// filterHeldVictims ends the holds on one node in preemption's place. Preemption deletes
// a victim that no longer waits in Permit, and a hold can end at any moment.
func (p *Plugin) filterHeldVictims(s *cycleState, node *corev1.Node) *fwk.Status {
	if len(s.heldVictims) == 0 {
		return nil
	}
	if first := s.found.preemptedHolds.CompareAndSwap(nil, &node.Name); first {
		for _, board := range *p.allBoards {
			board.Preempt(s.heldVictims)
		}
	}
	return reject(rejection.Preemption, "node(s) where preemption waits for held pods to leave")
}

// PreFilterExtensions implements the framework's PreFilterPlugin.
func (p *Plugin) PreFilterExtensions() kube.PreFilterExtensions { return p }

// AddPod changes nothing: other pods do not make an agent ready.
func (*Plugin) AddPod(context.Context, fwk.CycleState, *corev1.Pod, fwk.PodInfo, fwk.NodeInfo) *fwk.Status {
	return nil
}

// RemovePod marks preemption's clone of the state, whichever PostFilter plugin comes first.
func (p *Plugin) RemovePod(_ context.Context, state fwk.CycleState, _ *corev1.Pod, victim fwk.PodInfo, _ fwk.NodeInfo) *fwk.Status {
	if s := read[*cycleState](state, cycleKey); s != nil {
		s.purpose = evicting
		if slices.ContainsFunc(*p.allBoards, func(board *waiting.Board) bool { return board.Holds(victim.GetPod()) }) {
			s.heldVictims = append(slices.Clip(s.heldVictims), victim.GetPod())
		}
		if p.tracker.Serves(victim.GetPod(), s.Needs) && !slices.Contains(s.neededVictims, victim.GetPod()) {
			s.neededVictims = append(slices.Clip(s.neededVictims), victim.GetPod())
		}
	}
	return nil
}

// unresolvable is a rejection that evicting pods would not cure.
func unresolvable(reasons ...string) *fwk.Status {
	return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasons...)
}

// reject is unresolvable for one reason of our own.
func reject(code rejection.Code, reason string) *fwk.Status { return unresolvable(code.Mark(reason)) }

// refusal rejects a pod for the fault in its annotations, or else for its blockers.
func refusal(blockers []readiness.Verdict, fault error) *fwk.Status {
	if fault != nil {
		return reject(rejection.Annotation, fault.Error())
	}
	if len(blockers) == 0 {
		// The node opened a moment ago, and the pod is being woken.
		return reject(rejection.Retry, "node(s) whose agents were not ready")
	}
	return unresolvable(report.Reasons(blockers)...)
}
