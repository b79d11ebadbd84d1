package starttime

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/internal/deadline"
	"github.com/daemongate/daemongate/internal/kube"
)

// Nothing records whether a DaemonSet's pod is its first on a node. The time from the node's creation to the pod's is the only evidence.
const (
	// certainlyFirstPod is too short for an earlier pod to have served. It is the limit used to accuse a workload of starting early.
	certainlyFirstPod = 5 * time.Second
	// LikelyFirstPod allows for a node that is slow to turn Ready. It is the limit used to say that a new node never came up.
	LikelyFirstPod = 5 * time.Minute
)

// MayHaveBeenReady reports whether the pod is Ready, or its status does not rule out that it was Ready before.
// The kubelet's first report sets the start time and Ready=False together, in whole seconds.
func MayHaveBeenReady(pod *corev1.Pod) bool {
	started := pod.Status.StartTime
	return kube.IsServing(pod) || (started != nil && kube.PodReadySince(pod).Sub(started.Time) > time.Second)
}

// FailedWhileRunning reports whether the pod lost its Ready while its present containers ran, and while its node was Ready.
func FailedWhileRunning(pod *corev1.Pod, node *corev1.Node) bool {
	ended, containers := kube.PodReadySince(pod), kube.LiveContainers(pod)
	startedSince := func(c corev1.ContainerStatus) bool {
		return c.State.Running == nil || ended.Sub(c.State.Running.StartedAt.Time) <= time.Second
	}
	return !kube.IsServing(pod) && len(containers) > 0 && !slices.ContainsFunc(containers, startedSince) && ended.After(kube.NodeReadySince(node))
}

// CrashingSince estimates when a crash loop began from its back-off, which doubles with each crash.
// The conditions cannot tell, since a pod with no probe turns Ready at every restart.
func CrashingSince(pod *corev1.Pod) (since time.Time) {
	for _, c := range kube.LiveContainers(pod) {
		last := c.LastTerminationState.Terminated
		if c.State.Waiting == nil || last == nil || last.FinishedAt.IsZero() {
			continue
		}
		text, _, _ := strings.Cut(strings.TrimPrefix(c.State.Waiting.Message, "back-off "), " ")
		if backoff, err := time.ParseDuration(text); err == nil {
			since = deadline.Earliest(since, last.FinishedAt.Add(-backoff))
		}
	}
	return since
}
