package starttime

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/daemongate/daemongate/internal/deadline"
)

// All times in this file are on one node's clock, so that its skew does not matter.

// WorkBeforeReady is how long an agent may already be working before it turns Ready, on top of its probes' own delay.
const WorkBeforeReady = 5 * time.Second

// Stamps are the times in a pod's status, as Unix seconds. Any that the pod already had at the reboot belong to the previous boot.
type Stamps = sets.Set[int64]

// StampsOf returns the times in the pod's current status.
func StampsOf(pod *corev1.Pod) Stamps {
	all := sets.New[int64]()
	for _, at := range slices.Concat(sandboxBounds(pod), containerStarts(pod), []time.Time{ReadyAt(pod)}) {
		all.Insert(at.Unix())
	}
	return all
}

// NewSandbox returns a time by which the pod had a new sandbox, or zero if it has none. The times in before predate the reboot.
func NewSandbox(pod *corev1.Pod, before Stamps) time.Time {
	return earliestNew(sandboxBounds(pod), before)
}

func earliestNew(times []time.Time, before Stamps) (earliest time.Time) {
	for _, at := range times {
		if !before.Has(at.Unix()) {
			earliest = deadline.Earliest(earliest, at)
		}
	}
	return earliest
}

// sandboxBounds returns times by which the pod's present sandbox was up. Before 1.36 a kubelet sets the condition late.
func sandboxBounds(pod *corev1.Pod) (bounds []time.Time) {
	if _, sandbox := podutil.GetPodCondition(&pod.Status, corev1.PodReadyToStartContainers); sandbox != nil {
		if sandbox.Status != corev1.ConditionTrue {
			return nil
		}
		bounds = append(bounds, sandbox.LastTransitionTime.Time)
	}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if c.State.Running != nil {
			bounds = append(bounds, c.State.Running.StartedAt.Time)
		}
	}
	return bounds
}

func containerStarts(pod *corev1.Pod) (starts []time.Time) {
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if c.State.Running != nil {
			starts = append(starts, c.State.Running.StartedAt.Time)
		}
		for _, ended := range []*corev1.ContainerStateTerminated{c.State.Terminated, c.LastTerminationState.Terminated} {
			if ended != nil {
				starts = append(starts, ended.StartedAt.Time)
			}
		}
	}
	return starts
}

// validators are the init containers by which a mesh checks that a pod has its rules.
var validators = []string{"istio-validation", "linkerd-network-validator"}

// PassedValidation reports whether a mesh's validator has succeeded in the pod since the reboot. Such a pod is fine whatever its
// timestamps say: the CNI plugin from the previous boot may still have been on the disk.
func PassedValidation(pod *corev1.Pod, before Stamps) bool {
	return slices.ContainsFunc(pod.Status.InitContainerStatuses, func(c corev1.ContainerStatus) bool {
		ended := c.State.Terminated
		return slices.Contains(validators, c.Name) && ended != nil && ended.ExitCode == 0 && !before.Has(ended.StartedAt.Unix())
	})
}

// ReadyAt returns when the pod turned Ready, or the zero time if it is not.
func ReadyAt(pod *corev1.Pod) time.Time {
	if !podutil.IsPodReady(pod) {
		return time.Time{}
	}
	return podutil.GetPodReadyCondition(pod.Status).LastTransitionTime.Time
}

// Comeback is an agent's first Ready since the reboot.
type Comeback struct {
	// The agent was certainly down until downUntil: it had not started, or its probe was still failing.
	downUntil, ready time.Time
}

// ComebackOf returns when an agent's pod came back. back is false until it has a Ready that is not among those from before.
func ComebackOf(pod *corev1.Pod, before Stamps) (_ Comeback, back bool) {
	ready := ReadyAt(pod)
	if ready.IsZero() || before.Has(ready.Unix()) {
		return Comeback{}, false
	}
	lastFailure := ready.Add(-WorkBeforeReady - probeDelay(pod))
	started := earliestNew(containerStarts(pod), before)
	return Comeback{slices.MaxFunc([]time.Time{started, lastFailure}, time.Time.Compare), ready}, true
}

// probeDelay returns the longest time for which a working pod's probes can keep it from turning Ready.
func probeDelay(pod *corev1.Pod) (longest time.Duration) {
	for c := range podutil.ContainerIter(&pod.Spec, podutil.InitContainers|podutil.Containers) {
		var seconds int32
		for _, probe := range []*corev1.Probe{c.StartupProbe, c.ReadinessProbe} {
			if probe != nil {
				seconds += probe.InitialDelaySeconds + probe.PeriodSeconds*probe.SuccessThreshold + probe.TimeoutSeconds
			}
		}
		longest = max(longest, time.Duration(seconds)*time.Second)
	}
	return longest
}

// Judge reports whether a pod whose new sandbox was up by the given time came ahead of the agent, and whether that is proven.
func (c Comeback) Judge(sandbox time.Time, minReady time.Duration) (ahead, proven bool) {
	return sandbox.Before(c.ready.Add(minReady)), sandbox.Before(c.downUntil)
}
