package room

import (
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	fwk "k8s.io/kube-scheduler/framework"
	schedutil "k8s.io/kubernetes/pkg/scheduler/util"
)

// amounts are in the scheduler's units: thousandths of a CPU, and whole units of any other resource.
type amounts map[corev1.ResourceName]int64

// maxAmount is far above any node's size, and lets thousands of amounts be added without overflow.
const maxAmount = 1 << 52

func amountsOf(resources corev1.ResourceList) amounts {
	converted := make(amounts, len(resources))
	for name, quantity := range resources {
		amount := quantity.AsApproximateFloat64()
		if name == corev1.ResourceCPU {
			amount *= 1000
		}
		converted[name] = int64(min(math.Round(amount), maxAmount))
	}
	return converted
}

func amountIn(resources fwk.Resource, name corev1.ResourceName) int64 {
	switch name {
	case corev1.ResourceCPU:
		return resources.GetMilliCPU()
	case corev1.ResourceMemory:
		return resources.GetMemory()
	case corev1.ResourceEphemeralStorage:
		return resources.GetEphemeralStorage()
	case corev1.ResourcePods:
		return int64(resources.GetAllowedPodNumber())
	}
	return resources.GetScalarResources()[name]
}

func freeOn(info fwk.NodeInfo, name corev1.ResourceName) int64 {
	if name == corev1.ResourcePods {
		return amountIn(info.GetAllocatable(), name) - int64(len(info.GetPods()))
	}
	return amountIn(info.GetAllocatable(), name) - amountIn(info.GetRequested(), name)
}

// Demand is what one pod asks of its node.
type Demand struct {
	amounts amounts
	ports   []corev1.ContainerPort
}

// DemandOf sums the pod's requests and host ports.
func DemandOf(pod *corev1.Pod) Demand {
	d := Demand{amounts: amountsOf(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})), ports: schedutil.GetHostPorts(pod)}
	d.amounts[corev1.ResourcePods] = 1
	return d
}

// exceeds reports whether even the empty node is too small.
// An extended resource that the node does not list is ignored, since its device plugin may not have started yet.
func (d Demand) exceeds(node *corev1.Node) bool {
	for name, size := range amountsOf(node.Status.Allocatable) {
		if d.amounts[name] > size {
			return true
		}
	}
	return false
}

func (d Demand) equal(other Demand) bool {
	return maps.Equal(d.amounts, other.amounts) && slices.Equal(d.ports, other.ports)
}

func conflict(a, b corev1.ContainerPort) bool {
	taken := fwk.HostPortInfo{}
	taken.Add(a.HostIP, string(a.Protocol), a.HostPort)
	return taken.CheckConflict(b.HostIP, string(b.Protocol), b.HostPort)
}
