package starttime

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
)

// bindLag is how far two timestamps, such as an agent's Ready and a binding, may be out of order. They are whole seconds on two clocks.
const bindLag = 2 * time.Second

// nodeStatusLag is how long a kubelet may take to report a node Ready on which sandboxes already work.
const nodeStatusLag = 20 * time.Second

// Beginning returns the earliest time at which a pod of the DaemonSet could have served a pod with this start, or zero if node is nil.
// That is the node's creation, or its turning Ready, which is when most DaemonSets get their pod.
func Beginning(start Start, daemon needs.Daemon, node *corev1.Node) time.Time {
	if node == nil {
		return time.Time{}
	}
	ready := kube.NodeReadyCondition(node)
	since := ready.LastTransitionTime.Time
	older := func(pod *corev1.Pod) bool { return pod.CreationTimestamp.Time.Before(since) }
	if ready.Status == corev1.ConditionTrue && since.After(node.CreationTimestamp.Time) && !start.Earliest.Before(since) && !slices.ContainsFunc(daemon.Pods, older) {
		return since
	}
	return node.CreationTimestamp.Time
}

// Recovered reports whether the agent's present Ready is a recovery: daemongate saw the agent ready earlier, under the same containers.
func Recovered(daemon needs.Daemon, seenReady []time.Time) bool {
	return slices.ContainsFunc(daemon.Pods, func(pod *corev1.Pod) bool {
		started := startedAt(pod)
		return !started.IsZero() && podutil.IsPodReady(pod) && slices.ContainsFunc(seenReady, func(seen time.Time) bool {
			return !seen.Before(started) && podutil.GetPodReadyCondition(pod.Status).LastTransitionTime.Sub(seen) > bindLag
		})
	})
}

// SandboxProvesService reports whether a pod that has a sandbox got it from this DaemonSet, whatever the DaemonSet's probe said.
// That holds for the node's first CNI. all are the DaemonSets that the pod needs on the node.
func SandboxProvesService(daemon needs.Daemon, all []needs.Daemon, start Start, node *corev1.Node) bool {
	if !policy.IsCNI(daemon.DaemonSet) {
		return false
	}
	alone := !slices.ContainsFunc(all, func(other needs.Daemon) bool {
		return other.DaemonSet.UID != daemon.DaemonSet.UID && policy.IsNetwork(policy.PresetOf(other.DaemonSet))
	})
	preset := policy.PresetOf(daemon.DaemonSet)
	switch {
	case !policy.IsNetwork(preset), preset.Name == "cilium":
		// This CNI may join, or take over from, one that came with the machine. It was the first if it made the node Ready.
		return alone && node != nil && madeNodeReady(daemon, start, node)
	case slices.Contains([]string{"calico", "antrea", "kube-router"}, preset.Name):
		// Beside another CNI, these only enforce network policy.
		return alone
	}
	return true
}

// madeNodeReady reports whether the node turned Ready after the CNI started, and at most nodeStatusLag after the pod started.
// A later Ready is only the node flapping.
func madeNodeReady(cni needs.Daemon, start Start, node *corev1.Node) bool {
	ready := kube.NodeReadyCondition(node)
	return ready.Status == corev1.ConditionTrue && ready.LastTransitionTime.Sub(start.Latest) <= nodeStatusLag &&
		slices.ContainsFunc(cni.Pods, func(pod *corev1.Pod) bool {
			return !startedAt(pod).IsZero() && ready.LastTransitionTime.After(startedAt(pod))
		})
}

// startedAt returns when the last of the pod's running containers started.
func startedAt(pod *corev1.Pod) (started time.Time) {
	for _, c := range kube.LiveContainers(pod) {
		if c.State.Running != nil && c.State.Running.StartedAt.After(started) {
			started = c.State.Running.StartedAt.Time
		}
	}
	return started
}
