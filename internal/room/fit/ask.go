package fit

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/utils/ptr"

	"github.com/daemongate/daemongate/internal/taints"
)

// Ask is the part of a pod's spec that can rule a node out for certain. A node that passes may still fail the scheduler's filters.
// It leaves out extended resources, which can come from DRA or be ignored by the profile.
type Ask struct {
	Priority int32
	// Preempts says that the pod may preempt, so the room of lower-priority pods counts as free.
	Preempts bool

	size        Free
	affinity    nodeaffinity.RequiredNodeAffinity
	tolerations []corev1.Toleration
}

// Free is an amount of CPU, memory, ephemeral storage and pods.
type Free [4]int64

func amounts(r fwk.Resource, pods int) Free {
	return Free{r.GetMilliCPU(), r.GetMemory(), r.GetEphemeralStorage(), int64(pods)}
}

func sizeOf(pod fwk.PodInfo) Free { return amounts(pod.CalculateResource().Resource, 1) }

func (f *Free) add(other Free, times int64) {
	for i := range f {
		f[i] += other[i] * times
	}
}

// Take subtracts the room for as many pods of this size as fit, up to the given number, and returns how many that is.
func (f *Free) Take(a Ask, pods int) int {
	taken := int64(pods)
	for i, size := range a.size {
		if size > 0 {
			taken = min(taken, max(f[i], 0)/size)
		}
	}
	f.add(a.size, -taken)
	return int(taken)
}

// AskOf returns what the pod asks of a node.
func AskOf(pod *corev1.Pod) Ask {
	return Ask{
		Priority: corev1helpers.PodPriority(pod), Preempts: ptr.Deref(pod.Spec.PreemptionPolicy, "") != corev1.PreemptNever,
		size: sizeOf(&framework.PodInfo{Pod: pod}), affinity: nodeaffinity.GetRequiredNodeAffinity(pod), tolerations: pod.Spec.Tolerations,
	}
}

// Selects reports whether the node's labels suit the pod.
func (a Ask) Selects(node *corev1.Node) bool {
	matches, _ := a.affinity.Match(node)
	return matches
}

// MatchesAll reports whether the node matches each selector.
func MatchesAll(selectors []*corev1.NodeSelector, node *corev1.Node) bool {
	return !slices.ContainsFunc(selectors, func(selector *corev1.NodeSelector) bool {
		matches, _ := corev1helpers.MatchNodeSelectorTerms(node, selector)
		return !matches
	})
}

// Tolerates reports whether neither a cordon nor a taint keeps the pod off.
func (a Ask) Tolerates(node *corev1.Node) bool { return taints.Allow(a.tolerations, node) }

// FreeOn returns the room that the pod could have on a node.
func (a Ask) FreeOn(info fwk.NodeInfo) Free {
	free := amounts(info.GetAllocatable(), info.GetAllocatable().GetAllowedPodNumber())
	free.add(amounts(info.GetRequested(), len(info.GetPods())), -1)
	if a.Preempts {
		for _, there := range info.GetPods() {
			if corev1helpers.PodPriority(there.GetPod()) < a.Priority {
				free.add(sizeOf(there), 1)
			}
		}
	}
	return free
}

// HasRoom reports whether the pod could have room on a node, if the further pods are there too and cannot be preempted.
func (a Ask) HasRoom(info fwk.NodeInfo, further ...*corev1.Pod) bool {
	free := a.FreeOn(info)
	for _, pod := range further {
		free.add(sizeOf(&framework.PodInfo{Pod: pod}), -1)
	}
	return free.holds(a)
}

// MayFit is false only for a node that the scheduler would refuse, with preemption or without.
func (a Ask) MayFit(info fwk.NodeInfo) bool {
	return a.Selects(info.Node()) && a.HasRoom(info) && a.Tolerates(info.Node())
}
