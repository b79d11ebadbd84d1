package starttime

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/test/build"
)

func TestWhatTheTimestampsProve(t *testing.T) {
	probed := func(p *corev1.Pod) {
		p.Spec.Containers[0].ReadinessProbe = &corev1.Probe{PeriodSeconds: 10, SuccessThreshold: 1, TimeoutSeconds: 1}
	}
	for name, c := range map[string]struct {
		// In seconds after the reboot.
		sandbox, agentStarts, agentReady int
		ahead, proven                    bool
	}{
		"before the agent started":        {2, 3, 4, true, true},
		"in the same second":              {3, 3, 4, true, false},
		"while its probe was failing":     {5, 3, 30, true, true},
		"within the probe's delay":        {20, 3, 30, true, false},
		"in the second that it was Ready": {30, 3, 30, false, false},
		"after it":                        {40, 3, 30, false, false},
	} {
		for _, skew := range []time.Duration{0, time.Hour, -time.Hour} {
			at := func(seconds int) time.Time { return time.Unix(2e9, 0).Add(skew + time.Duration(seconds)*time.Second) }
			pod, agent := build.Pod("p").Status(build.Ready, at(-500)), build.Agent("a").With(probed).Status(build.Ready, at(-600))
			podBefore, agentBefore := StampsOf(pod.Pod), StampsOf(agent.Pod)
			_, back := ComebackOf(agent.Pod, agentBefore)
			require.False(t, back, "a Ready from before the reboot")
			require.Zero(t, earliestNew(sandboxBounds(pod.Pod), podBefore))

			build.Restart(pod.Pod, at(c.sandbox))
			build.Restart(agent.Pod, at(c.agentStarts))
			comeback, back := ComebackOf(agent.Status(build.Ready, at(c.agentReady)).Pod, agentBefore)
			require.True(t, back)
			ahead, proven := comeback.Judge(earliestNew(sandboxBounds(pod.Pod), podBefore), 0)
			assert.Equal(t, []bool{c.ahead, c.proven}, []bool{ahead, proven}, name)
		}
	}
}

func TestAPodThatItsMeshHasValidatedSinceTheRebootIsSound(t *testing.T) {
	validated := func(at int64, exitCode int32) *corev1.Pod {
		ended := &corev1.ContainerStateTerminated{ExitCode: exitCode, StartedAt: metav1.Unix(at, 0)}
		return &corev1.Pod{Status: corev1.PodStatus{InitContainerStatuses: []corev1.ContainerStatus{{Name: "istio-validation", State: corev1.ContainerState{Terminated: ended}}}}}
	}
	before := StampsOf(validated(100, 0))
	assert.False(t, PassedValidation(validated(100, 0), before))
	assert.False(t, PassedValidation(validated(200, 126), before))
	assert.True(t, PassedValidation(validated(200, 0), before))
}
