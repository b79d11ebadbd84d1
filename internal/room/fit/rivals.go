package fit

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	schedutil "k8s.io/kubernetes/pkg/scheduler/util"

	"github.com/daemongate/daemongate/internal/kube"
)

// Rivals reports whether a pod and so many replicas of another cannot all be on the node, for a reason that Free does not count:
// a host port, anti-affinity, or an extended resource that the node advertises.
func Rivals(info fwk.NodeInfo, pod, other *corev1.Pod, replicas int, namespaceLabels NamespaceLabels) bool {
	repels := func(a, b *corev1.Pod) bool {
		return len(kube.AntiAffinityTerms(a)) > 0 && anySelects(repellingTerms(a, info.Node(), info.Node()), b, namespaceLabels)
	}
	return repels(pod, other) || repels(other, pod) || sharePort(pod, other) || exhaust(info, pod, other, replicas)
}

func sharePort(pod, other *corev1.Pod) bool {
	taken := fwk.HostPortInfo{}
	for _, port := range schedutil.GetHostPorts(pod) {
		taken.Add(port.HostIP, string(port.Protocol), port.HostPort)
	}
	return len(taken) > 0 && slices.ContainsFunc(schedutil.GetHostPorts(other), func(port corev1.ContainerPort) bool {
		return taken.CheckConflict(port.HostIP, string(port.Protocol), port.HostPort)
	})
}

func exhaust(info fwk.NodeInfo, pod, other *corev1.Pod, replicas int) bool {
	asks := func(pod *corev1.Pod, name corev1.ResourceName) int64 {
		return (&framework.PodInfo{Pod: pod}).CalculateResource().Resource.GetScalarResources()[name]
	}
	for name, allocatable := range info.GetAllocatable().GetScalarResources() {
		free := allocatable - info.GetRequested().GetScalarResources()[name]
		if free <= 0 {
			continue
		}
		if ours, theirs := asks(pod, name), asks(other, name); ours > 0 && theirs > 0 && theirs <= free && ours+theirs*min(int64(replicas), free/theirs) > free {
			return true
		}
	}
	return false
}
