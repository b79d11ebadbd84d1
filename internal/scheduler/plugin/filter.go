package plugin

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/rejection"
	"github.com/daemongate/daemongate/internal/scheduler/report"
	"github.com/daemongate/daemongate/internal/scheduler/upstream"
)

const notEnabled = "plugin " + Name + " is enabled in part only: enable it under multiPoint"

// Filter rejects a node whose room is reserved for other pods, and a node on which an agent that
// the pod needs is not ready, unless this cycle may hold the pod there or use a node that fails open.
//
// It never returns Error, whose reason autoscalers ignore, and never shares a
// Status, which the framework writes to.
func (p *Plugin) Filter(_ context.Context, state fwk.CycleState, pod *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	s := read[*cycleState](state, cycleKey)
	if s == nil {
		return unresolvable(notEnabled)
	}
	if s.resize {
		return filterHeldVictim(s)
	}
	if status := upstream.FilterPorts(state, s.ports, info); status != nil {
		return status
	}
	if status := p.filterNeighbours(s, pod, info); status != nil || s.unconcerned {
		return status
	}
	if s.purpose == placing {
		if status := p.filterAgents(state, s, pod, info); status != nil {
			return status
		}
	}
	if s.purpose != evicting {
		return p.filterKeptRoom(s, pod, info)
	}
	if status := filterNeededVictims(s, pod, info); status != nil {
		return status
	}
	return p.filterVictimsNode(s, info)
}

func (p *Plugin) filterAgents(state fwk.CycleState, s *cycleState, pod *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	access := p.access(s.cycle, info)
	// Held pods stay out of the room of the agents' pods, or the node could never open.
	usable := access == readiness.LastResort ||
		(access == readiness.Holdable && s.MayHold && !isSpread(state) && p.profile.Admits(info, pod, p.tracker.Awaited(info.Node(), s.needs)))
	switch {
	case access == readiness.Open || (usable && s.takes(access)):
		return nil
	case !usable || p.filterKeptRoom(s, pod, info) != nil:
	case access == readiness.LastResort:
		s.found.failsOpen.Store(true)
	default:
		s.found.roomToHold.Store(true)
	}
	return refusal(p.tracker.Blockers(info.Node(), s.needs), nil)
}

func (p *Plugin) filterKeptRoom(s *cycleState, pod *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	return cmp.Or(p.filterRoom(s, pod, info), p.filterLine(s, info))
}

// filterVictimsNode decides whether preemption may evict pods from the node. It is strict, because nothing undoes an eviction.
func (p *Plugin) filterVictimsNode(s *cycleState, info fwk.NodeInfo) *fwk.Status {
	access := p.tracker.Access(info.Node(), s.needs)
	if access == readiness.LastResort {
		s.found.failsOpen.Store(true)
	}
	switch {
	case access != readiness.Open && (access != readiness.LastResort || s.Lowest != access):
		return refusal(p.tracker.Blockers(info.Node(), s.needs), nil)
	case s.found.lacksOnlyKeptRoom.Load():
		return reject(rejection.Preemption, "node(s) where preemption waits until it is known whether kept room is used")
	case s.heldVictim || s.countsHolds || s.nodeBehindHolds() != "":
		s.found.heldInTheWay.Store(true)
		return waitForHolds()
	case s.MayDefer && s.warmingNode() != "":
		s.found.deferred.Store(true)
		return reject(rejection.Preemption, "node(s) where preemption waits up to "+p.policy.PreemptAfter.String()+" (preemptAfter) for a warming node")
	}
	return nil
}

func filterHeldVictim(s *cycleState) *fwk.Status {
	if s.heldVictim {
		return waitForHolds()
	}
	return nil
}

// waitForHolds rejects preemption while held pods are in the way. A hold can end at any moment,
// and preemption deletes a victim that no longer waits in Permit.
func waitForHolds() *fwk.Status {
	return reject(rejection.Preemption, "node(s) where preemption waits for held pods to leave")
}

// PreFilterExtensions implements the framework's PreFilterPlugin.
func (p *Plugin) PreFilterExtensions() kube.PreFilterExtensions { return p }

// AddPod changes nothing: other pods do not make an agent ready.
func (*Plugin) AddPod(context.Context, fwk.CycleState, *corev1.Pod, fwk.PodInfo, fwk.NodeInfo) *fwk.Status {
	return nil
}

// RemovePod marks the cloned state as preemption's dry run, and notes what kind of pod the victim is.
// This works whichever PostFilter plugin comes first.
func (p *Plugin) RemovePod(_ context.Context, state fwk.CycleState, _ *corev1.Pod, victim fwk.PodInfo, _ fwk.NodeInfo) *fwk.Status {
	if s := read[*cycleState](state, cycleKey); s != nil {
		s.purpose = evicting
		s.heldVictim = s.heldVictim || p.board.Holds(victim.GetPod())
		s.returningVictim = s.returningVictim || s.takers.Replace(victim.GetPod())
		if p.tracker.Serves(victim.GetPod(), s.needs) && !slices.Contains(s.neededVictims, victim.GetPod()) {
			s.neededVictims = append(slices.Clip(s.neededVictims), victim.GetPod())
		}
	}
	return nil
}

// unresolvable is a rejection that evicting pods would not cure.
func unresolvable(reasons ...string) *fwk.Status {
	return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, reasons...)
}

// reject returns an unresolvable status whose reason carries one of our rejection codes.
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
