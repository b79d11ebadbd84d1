package plugin

import (
	"context"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	v1helper "k8s.io/kubernetes/pkg/apis/core/v1/helper"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/room/fit"
	"github.com/daemongate/daemongate/internal/taints"
)

// probe runs the profile's filters on nodes outside the scheduler's own pass. Each method returns a node, or "".
type probe struct {
	*Plugin
	state fwk.CycleState
	cycle *cycle
	pod   *corev1.Pod
}

// readyNode finds an open node that fits. The scheduler stops at a sample of the nodes, and could miss it.
func (p probe) readyNode(ctx context.Context) string {
	nodes, state := slices.Values(p.cycle.nodes), p.probingState()
	if p.profile.Known {
		nodes = p.mayFit(p.cycle, p.pod)
	}
	for info := range nodes {
		if p.access(p.cycle, info) == readiness.Open && p.filter(ctx, state, info).IsSuccess() {
			return info.Node().Name
		}
	}
	return ""
}

// nodeBehindHolds finds a usable node with holds that give way to the pod, if their leaving could help it there.
func (p probe) nodeBehindHolds(ctx context.Context) string {
	ask, holds := fit.AskOf(p.pod), p.board.GivingWay(p.profile, p.pod, p.cycle.needs)
	best := ""
	for _, name := range slices.Sorted(maps.Keys(holds)) {
		info := p.nodeInfo(name)
		if info == nil || !slices.ContainsFunc(holds[name], p.isInSnapshot) {
			continue
		}
		info = without(info, holds[name])
		if !ask.MayFit(info) {
			continue
		}
		status := p.filter(ctx, p.probingState(), info)
		if status.IsSuccess() {
			return name
		}
		// Preemption may cure the rest.
		if best == "" && ask.Preempts && status.Code() == fwk.Unschedulable && hasVictimOn(info, ask.Priority) {
			best = name
		}
	}
	return best
}

func hasVictimOn(info fwk.NodeInfo, priority int32) bool {
	return slices.ContainsFunc(info.GetPods(), func(there fwk.PodInfo) bool { return corev1helpers.PodPriority(there.GetPod()) < priority })
}

// warmingNode finds a warming node that would fit the pod once it is up, beside the pods that wait for it already.
func (p probe) warmingNode(ctx context.Context) string {
	claims := p.board.Claims(p.pod)
	for _, info := range p.unreadyInfos(p.cycle) {
		access := p.access(p.cycle, info)
		if access == readiness.Open && p.filter(ctx, p.probingState(), info).IsSuccess() {
			// The node has opened since Filter rejected it.
			return info.Node().Name
		} else if access != readiness.Holdable {
			continue
		}
		state, node := p.probingState(), info.Node()
		info = without(info, slices.DeleteFunc(fit.PodsOn(info), func(there *corev1.Pod) bool {
			return corev1helpers.PodPriority(there) >= corev1helpers.PodPriority(p.pod) || !p.board.Holds(there)
		}))
		bringsDevices := p.awaitsMoreThanNetwork(node)
		info.SetNode(p.onceUp(node, bringsDevices))
		// Add the pods that have claimed a warming node. One on another node can matter too, through anti-affinity across a zone.
		for name, pods := range claims {
			for _, pod := range pods {
				added, _ := framework.NewPodInfo(pod)
				if on := p.nodeInfo(name); name == node.Name {
					info.AddPodInfo(added)
					p.handle.RunPreFilterExtensionAddPod(ctx, state, p.pod, added, info)
				} else if on != nil && fit.RepelsBeyondNode(pod) {
					p.handle.RunPreFilterExtensionAddPod(ctx, state, p.pod, added, on)
				}
			}
		}
		if status := p.filter(ctx, state, info); status.IsSuccess() || (bringsDevices && status.Plugin() == names.DynamicResources && len(claims[node.Name]) == 0) {
			return node.Name
		}
	}
	return ""
}

// awaitsMoreThanNetwork reports whether the pod waits for an agent on the node that is not a CNI, and so may provide devices.
func (p probe) awaitsMoreThanNetwork(node *corev1.Node) bool {
	return slices.ContainsFunc(p.tracker.Blockers(node, p.cycle.needs), func(v readiness.Verdict) bool {
		namespace, name, _ := strings.Cut(v.DaemonSet, "/")
		ds, err := p.caches.DaemonSets.DaemonSets(namespace).Get(name)
		return err == nil && !policy.IsCNI(ds)
	})
}

// onceUp returns the node without its start-up taints. With bringsDevices it has one pod's worth of each extended resource that it lacks.
func (p probe) onceUp(node *corev1.Node, bringsDevices bool) *corev1.Node {
	later := taints.Without(node, func(key string) bool { return taints.GoesOnceUp(p.policy, key) }).DeepCopy()
	for name, amount := range resourcehelper.PodRequests(p.pod, resourcehelper.PodResourcesOptions{}) {
		if has := node.Status.Allocatable[name]; bringsDevices && has.IsZero() && v1helper.IsExtendedResourceName(name) && later.Status.Allocatable != nil {
			later.Status.Allocatable[name] = amount
		}
	}
	return later
}

func (p probe) probingState() fwk.CycleState {
	state := p.state.Clone()
	state.Write(cycleKey, &cycleState{cycle: p.cycle, purpose: probing})
	return state
}

// filter runs the profile's filters and extenders on the node. An extender's error counts as a fit, since the scheduler's own pass will meet it too.
func (p probe) filter(ctx context.Context, state fwk.CycleState, info fwk.NodeInfo) *fwk.Status {
	status := p.handle.RunFilterPluginsWithNominatedPods(ctx, state, p.pod, info)
	for _, extender := range p.handle.Extenders() {
		if status.IsSuccess() && extender.IsInterested(p.pod) {
			if passed, _, _, err := extender.Filter(p.pod, []fwk.NodeInfo{info}); err == nil && len(passed) == 0 {
				return unresolvable("an extender rejects the node")
			}
		}
	}
	return status
}

// without returns a copy of the node that lacks the pods.
func without(info fwk.NodeInfo, pods []*corev1.Pod) fwk.NodeInfo {
	info = info.Snapshot()
	for _, pod := range pods {
		// It fails for a pod that the snapshot no longer shows.
		_ = info.RemovePod(klog.Background(), pod)
	}
	return info
}
