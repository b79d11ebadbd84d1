package starttime

import (
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/daemongate/daemongate/internal/deadline"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/needs"
)

const (
	// A Ready that came later than this after the containers started may be a probe's recovery.
	firstReadyWindow = 5 * time.Minute
	// The kubelet sets a new pod's start time and its first conditions at about the same time.
	firstReportWindow = 2 * time.Second
)

// Doubt is why the timestamps cannot tell.
type Doubt string

// The doubts, worded to follow "cannot tell:".
const (
	Replaced    Doubt = "the agent has restarted or been replaced since"
	LateReady   Doubt = "the agent's Ready may be a recovery, not its first"
	NoAgentPod  Doubt = "the agent has no pod on the node now"
	SameSecond  Doubt = "the pod started in the second in which the agent turned Ready"
	Settling    Doubt = "the pod started within the agent's minReady"
	NoSandbox   Doubt = "the pod does not say when its sandbox started"
	UnknownNode Doubt = "the node's age is not known"
	OlderPod    Doubt = "the pod is older than its Node"
)

// Start is when a pod's sandbox started, as closely as its status says.
type Start struct {
	// Latest is zero if the status gives no upper bound.
	Earliest, Latest time.Time
}

// IsRunning reports whether the pod is Running, or Pending with a sandbox, and is not being deleted.
// A pod that missed its mesh's CNI fails in an init container, and so stays Pending.
func IsRunning(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil &&
		(pod.Status.Phase == corev1.PodRunning || (pod.Status.Phase == corev1.PodPending && sandboxReady(pod) != nil))
}

func sandboxReady(pod *corev1.Pod) *corev1.PodCondition {
	if _, c := podutil.GetPodCondition(&pod.Status, corev1.PodReadyToStartContainers); c != nil && c.Status == corev1.ConditionTrue {
		return c
	}
	return nil
}

// reportedStart returns the start that a running pod's own status gives.
func reportedStart(pod *corev1.Pod) Start {
	if c := sandboxReady(pod); c != nil {
		return Start{c.LastTransitionTime.Time, c.LastTransitionTime.Time}
	}
	start := Start{Earliest: pod.CreationTimestamp.Time}
	if pod.Status.StartTime != nil {
		start.Earliest = pod.Status.StartTime.Time
	}
	for _, c := range pod.Status.ContainerStatuses {
		if c.State.Running != nil {
			start.Latest = deadline.Earliest(start.Latest, c.State.Running.StartedAt.Time)
		}
	}
	return start
}

// Result says whether a pod started early, or why that is in doubt. The zero value is a pod that started in time.
type Result struct {
	Early bool
	// Gap is how much too early, or how much so far for an agent that is StillUnready.
	Gap          time.Duration
	StillUnready bool
	Doubt        Doubt
}

// Judge compares a pod's start with one DaemonSet on its node. nodeCreated is zero if it is not known.
func Judge(start Start, daemon needs.Daemon, nodeCreated, now time.Time) Result {
	result := Result{Doubt: NoAgentPod}
	for i, pod := range daemon.Pods {
		// During a surge either pod may have served, so the more lenient answer holds.
		if next := judgePod(start, pod, daemon, nodeCreated, now); i == 0 || next.severity() < result.severity() {
			result = next
		}
	}
	return result
}

func (r Result) severity() int {
	switch {
	case r.Early:
		return 2
	case r.Doubt != "":
		return 1
	}
	return 0
}

func judgePod(start Start, agent *corev1.Pod, daemon needs.Daemon, nodeCreated, now time.Time) Result {
	h := historyOf(agent, daemon.DaemonSet, nodeCreated)
	if !h.readyAt.IsZero() {
		switch lead := start.Earliest.Sub(h.readyAt); {
		case lead == 0:
			return Result{Doubt: SameSecond}
		case lead > 0 && lead < daemon.Agent.MinReady:
			return Result{Doubt: Settling}
		case lead > 0:
			return Result{}
		}
	}
	downUntil := deadline.Earliest(h.downUntil, now)
	switch {
	case !h.downFrom.IsZero() && !start.Earliest.After(h.downFrom) && nodeCreated.IsZero():
		return Result{Doubt: UnknownNode}
	case !h.downFrom.IsZero() && !start.Earliest.After(h.downFrom):
		return Result{Doubt: Replaced}
	case start.Earliest.Before(nodeCreated):
		return Result{Doubt: OlderPod}
	case !start.Latest.IsZero() && start.Latest.Before(downUntil):
		return Result{Early: true, Gap: downUntil.Sub(start.Latest), StillUnready: h.readyAt.IsZero()}
	case start.Earliest.Equal(start.Latest) && !h.readyAt.IsZero():
		return Result{Doubt: LateReady}
	case start.Earliest.Equal(start.Latest):
		return Result{Doubt: SameSecond}
	}
	return Result{Doubt: NoSandbox}
}

// history is what an agent pod's status proves.
type history struct {
	// readyAt is when the pod turned ready, or zero while it is not ready.
	readyAt time.Time
	// The node was certainly without the agent between these. A zero downFrom
	// is the node's beginning, and a zero downUntil is now.
	downFrom, downUntil time.Time
}

func historyOf(pod *corev1.Pod, ds *appsv1.DaemonSet, nodeCreated time.Time) history {
	var h history
	started, restarted := lastStart(pod)
	// If the pod is older than its Node, the Node was recreated, and the pod may not be the first on that machine.
	age := pod.CreationTimestamp.Sub(nodeCreated)
	first := !nodeCreated.IsZero() && age >= 0 && age <= certainlyFirstPod

	// The node controller clears Ready when it loses touch with a node, but not ContainersReady.
	_, ready := podutil.GetPodCondition(&pod.Status, corev1.ContainersReady)
	if ready == nil || len(pod.Spec.ReadinessGates) > 0 {
		ready = podutil.GetPodReadyCondition(pod.Status)
	}
	switch {
	case ready != nil && ready.Status == corev1.ConditionTrue:
		h.readyAt, h.downUntil = ready.LastTransitionTime.Time, ready.LastTransitionTime.Time
		if !started.IsZero() && h.readyAt.Sub(started) > firstReadyWindow {
			h.downUntil = started
		}
		// A surge's new pod may stumble at its start while the old one still serves.
		if first || !surges(ds) || restarted.Sub(pod.CreationTimestamp.Time) > firstReadyWindow {
			h.downFrom = restarted
		}
	case ready != nil && pod.Status.StartTime != nil && ready.LastTransitionTime.Sub(pod.Status.StartTime.Time) > firstReportWindow:
		// It has been ready once.
		h.downFrom = ready.LastTransitionTime.Time
	}
	switch {
	case first || !h.downFrom.IsZero():
	case surges(ds) && !h.readyAt.IsZero():
		// Its predecessor served until it was ready.
		h.downFrom = h.readyAt
	default:
		h.downFrom = pod.CreationTimestamp.Time
	}
	return h
}

// lastStart returns when the last container started, and when the last restart began, if there was one.
func lastStart(pod *corev1.Pod) (started, restarted time.Time) {
	later := func(a, b time.Time) time.Time { return slices.MaxFunc([]time.Time{a, b}, time.Time.Compare) }
	for _, c := range kube.LiveContainers(pod) {
		since := pod.CreationTimestamp.Time
		if c.State.Running != nil {
			since = c.State.Running.StartedAt.Time
			started = later(started, since)
		}
		if ended := c.LastTerminationState.Terminated; ended != nil && !ended.FinishedAt.IsZero() {
			since = ended.FinishedAt.Time
		}
		if c.RestartCount > 0 {
			restarted = later(restarted, since)
		}
	}
	return started, restarted
}

func surges(ds *appsv1.DaemonSet) bool {
	update := ds.Spec.UpdateStrategy.RollingUpdate
	return update != nil && update.MaxSurge != nil && update.MaxSurge.String() != "0" && update.MaxSurge.String() != "0%"
}
