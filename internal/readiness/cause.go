package readiness

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/daemongate/daemongate/internal/kube"
)

const (
	uninitializedTaint = "node.cloudprovider.kubernetes.io/uninitialized"
	unregisteredTaint  = "karpenter.sh/unregistered"
	unlabelledTaint    = "node.cluster.x-k8s.io/uninitialized"
)

// Cause is why an agent is not ready, in the words that an operator looks for.
// The set is closed: no text from the cluster gets into one.
type Cause string

// Causes in the node.
const (
	NodeUnknown       Cause = "node not seen yet"
	NodeNotReady      Cause = "node not Ready"
	NodeUninitialized Cause = "node has taint " + uninitializedTaint
	NodeUnregistered  Cause = "node has taint " + unregisteredTaint
	nodeUnlabelled    Cause = "node has taint " + unlabelledTaint
)

// Causes in the agent.
const (
	NoPod               Cause = "no pod"
	DaemonSetDeleted    Cause = "deleted a moment ago, and may be made again"
	NoRoom              Cause = "no room"
	Pending             Cause = "Pending"
	ImagePullBackOff    Cause = "ImagePullBackOff"
	CrashLoopBackOff    Cause = "CrashLoopBackOff"
	ContainerError      Cause = "CreateContainerError"
	ProbeFailing        Cause = "probe failing"
	Terminating         Cause = "terminating"
	StaleReady          Cause = "no report since the node restarted"
	Settling            Cause = "ready for less than minReady"
	DriverNotRegistered Cause = "driver not registered"
	NotSelected         Cause = "does not select the node yet"
	ConditionNotMet     Cause = "condition not met"
	ExpressionNotTrue   Cause = "readyWhen.expression is not true"
	LabelsNotMet        Cause = "label not set"
	HandlerNotListed    Cause = "handler not listed by the node"
	justFailed          Cause = "failed a moment ago"
)

// IsFault reports whether the cause means a broken agent, and not one that may only be waiting for its node.
func (c Cause) IsFault() bool {
	return c == NoRoom || c == ImagePullBackOff || c == CrashLoopBackOff || c == ContainerError || c == ProbeFailing
}

// nodeCause returns why no agent can be ready on the node, or "" if the node is up.
func nodeCause(node *corev1.Node) Cause {
	for _, taint := range node.Spec.Taints {
		switch taint.Key {
		case uninitializedTaint:
			return NodeUninitialized
		case unregisteredTaint:
			return NodeUnregistered
		case unlabelledTaint:
			return nodeUnlabelled
		}
	}
	if kube.NodeReadyCondition(node).Status != corev1.ConditionTrue {
		return NodeNotReady
	}
	return ""
}

// podCause returns why a pod does not count as ready.
func podCause(pod *corev1.Pod) Cause {
	switch {
	case pod.DeletionTimestamp != nil:
		return Terminating
	case pod.Spec.NodeName == "":
		return unscheduledCause(pod)
	case podutil.IsPodReady(pod):
		return StaleReady
	}
	for _, container := range kube.LiveContainers(pod) {
		if cause := containerCause(&container); cause != "" {
			return cause
		}
	}
	if pod.Status.Phase == corev1.PodRunning {
		return ProbeFailing
	}
	return Pending
}

func containerCause(container *corev1.ContainerStatus) Cause {
	// Between two back-offs a crashing container shows as terminated.
	if ended := container.State.Terminated; ended != nil && ended.ExitCode != 0 && container.RestartCount > 0 {
		return CrashLoopBackOff
	}
	if container.State.Waiting == nil {
		return ""
	}
	switch container.State.Waiting.Reason {
	case "ImagePullBackOff", "ErrImagePull", "ErrImageNeverPull", "InvalidImageName":
		return ImagePullBackOff
	case "CrashLoopBackOff", "RunContainerError":
		return CrashLoopBackOff
	case "CreateContainerError", "CreateContainerConfigError":
		return ContainerError
	}
	return ""
}

// unscheduledCause tells a full node from other reasons why a pod has none. The stock scheduler says that only in words,
// so other words give the less exact Pending.
func unscheduledCause(pod *corev1.Pod) Cause {
	if _, scheduled := podutil.GetPodCondition(&pod.Status, corev1.PodScheduled); scheduled != nil {
		for _, sign := range []string{"Insufficient ", "Too many pods", "free ports"} {
			if strings.Contains(scheduled.Message, sign) {
				return NoRoom
			}
		}
	}
	return Pending
}

// HasItsLabels reports whether the cloud controller, Karpenter and Cluster API have removed their initial taints from the node.
// Until then it may still get the labels by which an agent selects it.
func HasItsLabels(node *corev1.Node) bool {
	cause := nodeCause(node)
	return cause == "" || cause == NodeNotReady
}
