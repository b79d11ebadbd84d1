package starttime

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/internal/deadline"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/needs"
)

// Why the timestamps cannot tell when a DaemonSet first turned Ready on a node.
const (
	AddedLater  Doubt = "the DaemonSet is newer than the node"
	PodMissing  Doubt = "a DaemonSet has no pod on the node now"
	PodReplaced Doubt = "a DaemonSet's pod was replaced, as in a rollout"
	PodCameLate Doubt = "a DaemonSet's pod came late, and may not be its first"
	PodRestarts Doubt = "a DaemonSet's pod has restarted"
	PodNotReady Doubt = "a DaemonSet's pod is not Ready"
	PodFlapped  Doubt = "a DaemonSet's Ready may be a recovery, not its first"
	NodeRemade  Doubt = "the Node is newer than its pods"
	ClockIsOff  Doubt = "the node's clock is wrong"
)

// Startup is when a DaemonSet's first pod on a node was created and turned Ready, counted from the node's creation.
type Startup struct{ Created, Ready time.Duration }

// NodeFirstReady returns when the node turned Ready. It is zero if the node is not Ready, or if that came so late that it may be a recovery.
func NodeFirstReady(node *corev1.Node) time.Time {
	ready := kube.NodeReadyCondition(node)
	if after := ready.LastTransitionTime.Sub(node.CreationTimestamp.Time); ready.Status != corev1.ConditionTrue || after < -bindLag || after > LikelyFirstPod {
		return time.Time{}
	}
	return ready.LastTransitionTime.Time
}

// StartupOf returns how a DaemonSet started on a node, or else why the timestamps cannot tell.
func StartupOf(daemon needs.Daemon, node *corev1.Node) (Startup, Doubt) {
	startup, doubt := firstStartup(daemon, node)
	if doubt != "" && daemon.DaemonSet.CreationTimestamp.After(node.CreationTimestamp.Time) {
		return Startup{}, AddedLater
	}
	return startup, doubt
}

func firstStartup(daemon needs.Daemon, node *corev1.Node) (Startup, Doubt) {
	if len(daemon.Pods) == 0 {
		return Startup{}, PodMissing
	}
	// During a surge, only the older pod can be the first.
	pod := slices.MinFunc(daemon.Pods, func(a, b *corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	joined, created := node.CreationTimestamp.Time, pod.CreationTimestamp.Time
	beginning := joined
	if ready := NodeFirstReady(node); !ready.IsZero() && ready.Sub(created) <= bindLag {
		// Most DaemonSets get their pod only once the node is Ready.
		beginning = deadline.Earliest(ready, created)
	}
	h := historyOf(pod, daemon.DaemonSet, beginning)
	switch {
	case created.Before(joined):
		return Startup{}, NodeRemade
	case created.Sub(beginning) > LikelyFirstPod:
		return Startup{}, PodReplaced
	case created.Sub(beginning) > certainlyFirstPod:
		return Startup{}, PodCameLate
	case h.readyAt.IsZero():
		return Startup{}, PodNotReady
	case !h.downFrom.IsZero():
		return Startup{}, PodRestarts
	case !h.downUntil.Equal(h.readyAt):
		return Startup{}, PodFlapped
	case created.Sub(h.readyAt) > bindLag:
		return Startup{}, ClockIsOff
	}
	return Startup{Created: created.Sub(joined), Ready: max(h.readyAt.Sub(joined), created.Sub(joined))}, ""
}

// PullSpan returns the span in which a running pod pulled its first image: from its sandbox to its first container.
// Both times are zero if no container has started, or a restart has overwritten the first start.
func PullSpan(pod *corev1.Pod, node *corev1.Node) (from, until time.Time) {
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		switch {
		case c.RestartCount > 0:
			return time.Time{}, time.Time{}
		case c.State.Running != nil:
			until = deadline.Earliest(until, c.State.Running.StartedAt.Time)
		case c.State.Terminated != nil:
			until = deadline.Earliest(until, c.State.Terminated.StartedAt.Time)
		}
	}
	if until.IsZero() {
		return time.Time{}, time.Time{}
	}
	return deadline.Earliest(StartOf(pod, node).Earliest, until), until
}
