package view

import (
	"maps"
	"math"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/install/puller"
	"github.com/daemongate/daemongate/internal/install/routing"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/stuck"
)

// Size is an amount of CPU and memory.
type Size struct{ MilliCPU, Memory int64 }

func sizeOf(resources corev1.ResourceList) Size {
	// A tenant's request must not overflow a sum.
	bounded := func(amount float64) int64 { return int64(min(math.Round(amount), 1<<44)) }
	return Size{bounded(resources.Cpu().AsApproximateFloat64() * 1000), bounded(resources.Memory().AsApproximateFloat64())}
}

func requestsOf(pod *corev1.Pod) Size {
	return sizeOf(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}))
}

// Minus returns what is left, which may be negative.
func (s Size) Minus(other Size) Size {
	return Size{s.MilliCPU - other.MilliCPU, s.Memory - other.Memory}
}

// Holds reports whether other fits into s.
func (s Size) Holds(other Size) bool { return other.MilliCPU <= s.MilliCPU && other.Memory <= s.Memory }

// workload is what a pod asks for.
type workload struct {
	size            Size
	namespace, node string
	// profile would schedule the pod's replacement. It is nil for a pod that never moves, or that another scheduler would place.
	profile *profile
	// ifRouted says that profile applies only if routing covers the pod's namespace.
	ifRouted bool
	agents   policy.Set
	drivers  []string
}

func (v *View) workloadOf(pod *corev1.Pod) workload {
	w := workload{size: requestsOf(pod), namespace: pod.Namespace, node: pod.Spec.NodeName}
	if stuck.BelongsToNode(pod) || puller.Is(pod) || pod.DeletionTimestamp != nil {
		return w
	}
	w.profile = v.profileNamed(pod.Spec.SchedulerName)
	if w.profile == nil && w.node != "" && pod.Spec.SchedulerName == corev1.DefaultSchedulerName && pod.Labels[routing.EnabledLabel] != "false" {
		// Pods that predate routing count too. Karpenter moves them first, since taking a taint out of a NodePool makes its nodes drift.
		w.profile, w.ifRouted = v.profileNamed(config.SchedulerName), true
	}
	if w.profile != nil {
		// The error is ignored: a pod with a bad annotation waits whatever an autoscaler does.
		needed, _ := w.profile.resolver.Of(pod, w.profile.policy.Enforced().Without(w.profile.policy.Inferred()))
		w.agents, w.drivers = needed.Agents.Without(needed.Assumed), needed.Drivers
		if !pod.Spec.HostNetwork {
			w.agents = w.agents.Union(w.profile.cniPlugins())
		}
		for agent := range w.agents.Each() {
			// The preset may match no DaemonSet. Its driver is then judged as one that no agent names.
			if a := &w.profile.policy.Agents[agent]; a.Optional && a.HasDaemonSets() && a.CSIDriver != "" {
				w.agents, w.drivers = w.agents.Union(w.profile.policy.AnyDriver()), append(w.drivers, a.CSIDriver)
			}
		}
	}
	return w
}

// workloads has a workload for each bound pod in the cache.
type workloads struct {
	mu    sync.RWMutex
	byPod map[types.UID]workload
}

func (ws *workloads) note(pod types.UID, w workload) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.byPod == nil {
		ws.byPod = map[types.UID]workload{}
	}
	ws.byPod[pod] = w
}

// replaced forgets a pod that was made again under its name, which a relist shows as an update.
func (ws *workloads) replaced(old, pod *corev1.Pod) {
	if old != nil && old.UID != pod.UID {
		ws.forget(old)
	}
}

func (ws *workloads) forget(pod *corev1.Pod) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	delete(ws.byPod, pod.UID)
}

func (ws *workloads) of(pod *corev1.Pod) workload {
	ws.mu.RLock()
	defer ws.mu.RUnlock()
	return ws.byPod[pod.UID]
}

// all yields each workload, under the lock.
func (ws *workloads) all(yield func(workload) bool) {
	ws.mu.RLock()
	defer ws.mu.RUnlock()
	maps.Values(ws.byPod)(yield)
}

// Free returns the node's allocatable CPU and memory, less its pods' requests.
func (v *View) Free(node *corev1.Node) Size {
	free := sizeOf(node.Status.Allocatable)
	for _, pod := range v.Pods(node.Name) {
		free = free.Minus(v.workloads.of(pod).size)
	}
	return free
}

// Volumes returns the PersistentVolumes that are bound to an untrimmed pod's claims.
func (v *View) Volumes(pod *corev1.Pod) []*corev1.PersistentVolume {
	volumes, _ := v.profiles[0].resolver.Bindings(pod)
	return volumes
}
