package upstream

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodeports"
	schedutil "k8s.io/kubernetes/pkg/scheduler/util"
)

// Fault: the cache keeps a node's host ports as a set with no count. When two schedulers race for a port,
// the loser's removal frees it, although the winner still has it.
// Ends with: no version yet. 1.38 has it too.

// portsKey is written for a pod whose host ports the profile checks.
const portsKey fwk.StateKey = "PreFilter" + names.NodePorts

// FilterPorts rejects a node on which a pod uses one of the wanted ports. Unlike NodePorts, it reads the pods and not the cached set.
func FilterPorts(state fwk.CycleState, wanted fwk.HostPortInfo, info fwk.NodeInfo) *fwk.Status {
	if wanted == nil {
		return nil
	}
	if _, unchecked := state.Read(portsKey); unchecked != nil {
		return nil
	}
	if slices.ContainsFunc(info.GetPods(), func(there fwk.PodInfo) bool { return UsesAnyPort(there.GetPod(), wanted) }) {
		return fwk.NewStatus(fwk.Unschedulable, nodeports.ErrReason)
	}
	return nil
}

// HostPorts returns the pod's host ports, or nil if it has none.
func HostPorts(pod *corev1.Pod) fwk.HostPortInfo {
	ports := schedutil.GetHostPorts(pod)
	if len(ports) == 0 {
		return nil
	}
	set := fwk.HostPortInfo{}
	for _, port := range ports {
		set.Add(port.HostIP, string(port.Protocol), port.HostPort)
	}
	return set
}

// UsesAnyPort reports whether the pod conflicts with any of the ports.
func UsesAnyPort(pod *corev1.Pod, ports fwk.HostPortInfo) bool {
	return ports != nil && slices.ContainsFunc(schedutil.GetHostPorts(pod), func(port corev1.ContainerPort) bool {
		return ports.CheckConflict(port.HostIP, string(port.Protocol), port.HostPort)
	})
}
