package starttime

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/daemongate/daemongate/internal/deadline"
	"github.com/daemongate/daemongate/internal/kube"
)

// promptKubelet is the first kubelet version that sets PodReadyToStartContainers at once. Older ones pull the pod's images first.
var promptKubelet = version.MajorMinor(1, 36)

// restartTime is the least time from a container's end to its pod's next sandbox.
// In a reboot the agent's containers end within it too, so the agent counts as down for that sandbox.
const restartTime = 2 * time.Second

// LacksSandbox reports whether a kubelet has taken the pod, and says that it has no sandbox.
func LacksSandbox(pod *corev1.Pod) bool {
	_, sandbox := podutil.GetPodCondition(&pod.Status, corev1.PodReadyToStartContainers)
	return pod.DeletionTimestamp == nil && sandbox != nil && sandbox.Status == corev1.ConditionFalse
}

// StartOf returns when a running pod's sandbox started, allowing for its kubelet's version. The node may be nil.
func StartOf(pod *corev1.Pod, node *corev1.Node) Start {
	start := reportedStart(pod)
	if node == nil || pod.Status.StartTime == nil || start.Latest.IsZero() {
		return start
	}
	if kubelet, err := version.ParseGeneric(node.Status.NodeInfo.KubeletVersion); err != nil || kubelet.AtLeast(promptKubelet) {
		return start
	}
	reported := start.Latest
	start.Earliest = pod.Status.StartTime.Time
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		// A container that ended before the sandbox was reported ran in an earlier one.
		if last := c.LastTerminationState.Terminated; last != nil && last.FinishedAt.After(start.Earliest) && !last.FinishedAt.After(reported) {
			start.Earliest = last.FinishedAt.Add(restartTime)
		}
		if c.State.Running != nil {
			start.Latest = deadline.Earliest(start.Latest, c.State.Running.StartedAt.Time)
		}
	}
	start.Earliest = deadline.Earliest(start.Earliest, start.Latest)
	return start
}

// WithPull lowers the start's latest bound to the time of the pod's first image pull, unless that may belong to an earlier sandbox.
func WithPull(start Start, pull time.Time, node *corev1.Node) Start {
	if node != nil && !pull.Before(start.Earliest) && pull.Before(start.Latest) && !pull.Before(kube.NodeReadyCondition(node).LastTransitionTime.Time) {
		start.Latest = pull
	}
	return start
}
