package cluster

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/daemongate/daemongate/test/build"
)

// kubeletsDefaultFailures is what the API server fills in for a probe's failureThreshold.
const kubeletsDefaultFailures = 3

// Probe probes a scheduler process until ctx ends, and reports the result as the pod's readiness, as a kubelet would.
// The pod's ReadyAfterAnnotation must be build.Manual. replica may return another process each time, or nil while there is none.
func (c *Cluster) Probe(ctx context.Context, pod *corev1.Pod, probe *corev1.Probe, replica func() *Server) {
	seconds := func(n int32) time.Duration { return time.Duration(n) * time.Second }
	threshold := probe.FailureThreshold
	if threshold == 0 {
		threshold = kubeletsDefaultFailures
	}
	var state, reported build.State
	var failures int32
	var nextProbe time.Time
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if process := replica(); process == nil || process.Exited() {
			state, nextProbe = build.CrashLoopBackOff, time.Time{}
		} else if time.Now().After(nextProbe) {
			nextProbe = time.Now().Add(seconds(probe.PeriodSeconds))
			attempt, cancel := context.WithTimeout(ctx, seconds(probe.TimeoutSeconds))
			defer cancel()
			if _, err := process.Get(attempt, probe.HTTPGet.Path); err == nil {
				state, failures = build.Ready, 0
			} else if failures++; failures >= threshold || state != build.Ready {
				state = build.ProbeFailing
			}
		}
		if state != reported && c.SetPodState(ctx, pod, state) == nil {
			reported = state
		}
	}, 100*time.Millisecond)
}
