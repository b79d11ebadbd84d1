package agentreadiness

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	v1helper "k8s.io/kubernetes/pkg/apis/core/v1/helper"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/daemongate/daemongate/pkg/compat"
	"github.com/daemongate/daemongate/pkg/needs"
)

const coschedulingLabel = "scheduling.x-k8s.io/pod-group"

func inGang(pod *corev1.Pod) bool {
	return pod.Labels[coschedulingLabel] != "" || compat.InPodGroup(pod)
}

func requiresAffinity(pod *corev1.Pod) bool {
	a := pod.Spec.Affinity
	return a != nil && a.PodAffinity != nil && len(a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0
}

func requiresAntiAffinity(pod *corev1.Pod) bool {
	a := pod.Spec.Affinity
	return a != nil && a.PodAntiAffinity != nil && len(a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0
}

// canBeHeld is false for a pod that reserves something which cannot wait, or
// which others cannot see. Such a pod is filtered only.
func (c *cluster) canBeHeld(pod *corev1.Pod) bool {
	if inGang(pod) || len(pod.Spec.ResourceClaims) > 0 {
		return false
	}
	if requiresAffinity(pod) || requiresAntiAffinity(pod) {
		return false
	}
	for i := range pod.Spec.Volumes {
		if name := needs.ClaimName(pod, &pod.Spec.Volumes[i]); name != "" {
			if claim, err := c.Claims.PersistentVolumeClaims(pod.Namespace).Get(name); err != nil || claim.Spec.VolumeName == "" {
				return false
			}
		}
	}
	return true
}

// hasRoomToHold keeps held pods from taking the room of the agent pods that
// they wait for, or the node could never turn ready.
func (p *plugin) hasRoomToHold(pod *corev1.Pod, needed needs.Needs, info fwk.NodeInfo) bool {
	if servedByDRA(pod, info.Node()) {
		return false
	}
	awaited := p.tracker.Awaited(info.Node(), needed)
	if len(awaited) == 0 {
		return true
	}
	r := room{info.Snapshot().(*framework.NodeInfo)}
	r.addAwaited(awaited, pod)
	return r.fits(pod)
}

// servedByDRA spots a claim in disguise: an extended resource that passed the
// other filters although the node does not advertise it.
func servedByDRA(pod *corev1.Pod, node *corev1.Node) bool {
	for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range containers {
			for name, quantity := range containers[i].Resources.Requests {
				if offered := node.Status.Allocatable[name]; offered.IsZero() && !quantity.IsZero() && v1helper.IsExtendedResourceName(name) {
					return true
				}
			}
		}
	}
	return false
}

// room is a node with pods on it, for asking what its kubelet would admit.
type room struct{ *framework.NodeInfo }

// roomOn counts the node's bound pods, and those on their way that are not yet seen there.
func (c *cluster) roomOn(node *corev1.Node, coming []*corev1.Pod) room {
	bound := c.boundTo(node.Name)
	r := room{framework.NewNodeInfo(bound...)}
	r.SetNode(node)
	for _, pod := range coming {
		if !slices.ContainsFunc(bound, func(b *corev1.Pod) bool { return b.UID == pod.UID }) {
			r.AddPod(pod)
		}
	}
	return r
}

func (r room) fits(pod *corev1.Pod) bool {
	return len(scheduler.AdmissionCheck(pod, r.NodeInfo, false)) == 0
}

// addAwaited adds agent pods, but for those that are in the room or among the candidates.
func (r room) addAwaited(awaited []*corev1.Pod, candidates ...*corev1.Pod) {
	present := sets.New[types.UID]()
	note := func(pod *corev1.Pod) {
		if owner := needs.DaemonSetOf(pod); owner != nil {
			present.Insert(owner.UID)
		}
	}
	for _, info := range r.GetPods() {
		note(info.GetPod())
	}
	for _, pod := range candidates {
		note(pod)
	}
	for _, pod := range awaited {
		if !present.Has(needs.DaemonSetOf(pod).UID) {
			r.AddPod(pod)
		}
	}
}

// repels reports whether a cordon or a taint keeps the pod off the node.
// Taints in accepted have been through the scheduler's filters already.
func repels(node *corev1.Node, pod *corev1.Pod, accepted []corev1.Taint) bool {
	cordon := corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}
	if node.Spec.Unschedulable && !compat.Tolerates(pod.Spec.Tolerations, &cordon) {
		return true
	}
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule &&
			!compat.Tolerates(pod.Spec.Tolerations, &taint) &&
			!slices.ContainsFunc(accepted, func(a corev1.Taint) bool { return a.MatchTaint(&taint) && a.Value == taint.Value })
	})
}
