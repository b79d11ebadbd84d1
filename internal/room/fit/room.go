package fit

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/taints"
)

// Admits reports whether the node takes the pod, going by its taints and by the kubelet's admission check.
func Admits(info fwk.NodeInfo, pod *corev1.Pod) bool {
	return taints.Allow(pod.Spec.Tolerations, info.Node()) && len(scheduler.AdmissionCheck(pod, info.(*framework.NodeInfo), false)) == 0
}

// WithAwaited returns the node with the awaited DaemonSet pods on it, except the pod's own and those that are there already.
func WithAwaited(info fwk.NodeInfo, pod *corev1.Pod, awaited []*corev1.Pod) fwk.NodeInfo {
	trial, _ := withAwaited(info, pod, awaited)
	return trial
}

// CrowdsOut returns the awaited pods that are not on the node, if the pod fits there only without them.
func CrowdsOut(info fwk.NodeInfo, pod *corev1.Pod, awaited []*corev1.Pod) []*corev1.Pod {
	trial, added := withAwaited(info, pod, awaited)
	// Compare the numbers of failures, since the admission check can fail on what the filters pass, such as an extended resource from DRA.
	if len(added) == 0 || len(scheduler.AdmissionCheck(pod, trial, true)) == len(scheduler.AdmissionCheck(pod, info.(*framework.NodeInfo), true)) {
		return nil
	}
	return added
}

func withAwaited(info fwk.NodeInfo, pod *corev1.Pod, awaited []*corev1.Pod) (trial *framework.NodeInfo, added []*corev1.Pod) {
	trial = info.(*framework.NodeInfo)
	for _, daemon := range awaited {
		if sameDaemonSet(daemon, pod) || slices.ContainsFunc(trial.Pods, func(there fwk.PodInfo) bool { return sameDaemonSet(daemon, there.GetPod()) }) {
			continue
		}
		if added == nil {
			trial = info.Snapshot().(*framework.NodeInfo)
		}
		trial.AddPod(daemon)
		added = append(added, daemon)
	}
	return trial, added
}

func sameDaemonSet(daemon, other *corev1.Pod) bool {
	owner := needs.DaemonSetOf(other)
	return owner != nil && owner.UID == needs.DaemonSetOf(daemon).UID
}

// Room is a node with the pods that are on it or on their way. It is exact for
// a pod that CanHold. For any other it knows nothing of spread, affinity or volumes.
type Room struct {
	*framework.NodeInfo
	repelling       []fwk.AffinityTerm
	namespaceLabels NamespaceLabels
}

// NewRoom returns an empty node.
func NewRoom(node *corev1.Node, namespaceLabels NamespaceLabels) *Room {
	r := &Room{NodeInfo: framework.NewNodeInfo(), namespaceLabels: namespaceLabels}
	r.SetNode(node)
	return r
}

// Add puts pods on the node, unless they are there.
func (r *Room) Add(pods ...*corev1.Pod) {
	for _, pod := range pods {
		if !slices.ContainsFunc(r.Pods, func(there fwk.PodInfo) bool { return there.GetPod().UID == pod.UID }) {
			r.AddPod(pod)
			r.AddNeighbour(pod, r.Node())
		}
	}
}

// AddNeighbour notes the anti-affinity of a pod on any node.
func (r *Room) AddNeighbour(pod *corev1.Pod, on *corev1.Node) {
	r.repelling = append(r.repelling, repellingTerms(pod, on, r.Node())...)
}

// Takes reports whether the node's pods leave room for the pod, and no anti-affinity keeps it off. It ignores admission
// failures that the empty node has too, since the filters may pass those, as with an extended resource from DRA.
func (r *Room) Takes(pod *corev1.Pod) bool {
	faults := len(scheduler.AdmissionCheck(pod, r.NodeInfo, true))
	return (faults == 0 || faults == len(scheduler.AdmissionCheck(pod, NewRoom(r.Node(), nil).NodeInfo, true))) && !r.Repels(pod)
}

// Repels reports whether anti-affinity keeps the pod off: that of other pods, or its own towards the node's pods.
func (r *Room) Repels(pod *corev1.Pod) bool {
	if anySelects(r.repelling, pod, r.namespaceLabels) {
		return true
	}
	own := repellingTerms(pod, r.Node(), r.Node())
	return slices.ContainsFunc(r.Pods, func(there fwk.PodInfo) bool { return anySelects(own, there.GetPod(), r.namespaceLabels) })
}

// PodsOn returns the node's pods in a new slice.
func PodsOn(info fwk.NodeInfo) []*corev1.Pod {
	pods := make([]*corev1.Pod, len(info.GetPods()))
	for i, there := range info.GetPods() {
		pods[i] = there.GetPod()
	}
	return pods
}
