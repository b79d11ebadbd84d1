package starttime

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/test/build"
)

// at counts seconds from the node's creation.
func at(seconds int) time.Time { return time.Date(2030, 1, 1, 0, 0, seconds, 0, time.UTC) }

const hour, day = 3600, 86400

// agentPod is created at one time, starts its container ten seconds later, and is Ready at another, if that is not zero.
func agentPod(created, ready int) build.PodBuilder {
	pod := build.Pod("agent").Status(build.ImagePullBackOff, at(created)).Status(build.ProbeFailing, at(created+10))
	pod.CreationTimestamp = metav1.NewTime(at(created))
	if ready != 0 {
		pod.Status(build.Ready, at(ready))
	}
	return pod
}

func restarted(pod build.PodBuilder, ended, ready int) build.PodBuilder {
	pod.Status(build.CrashLoopBackOff, at(ended)).Status(build.ProbeFailing, at(ended+10)).Status(build.Ready, at(ready))
	pod.Pod.Status.ContainerStatuses[0].LastTerminationState.Terminated = &corev1.ContainerStateTerminated{FinishedAt: metav1.NewTime(at(ended))}
	return pod
}

func early(seconds int) Result { return Result{Early: true, Gap: time.Duration(seconds) * time.Second} }

func TestJudge(t *testing.T) {
	stillUnready := func(since int) Result { return Result{Early: true, Gap: at(day).Sub(at(since)), StillUnready: true} }
	lostTouch := agentPod(1, 30).With(func(p *corev1.Pod) { p.Status.Conditions[3].LastTransitionTime = metav1.NewTime(at(200)) })
	sidecar := restarted(agentPod(1, 30), 100, 110).With(func(p *corev1.Pod) {
		p.Status.InitContainerStatuses, p.Status.ContainerStatuses = p.Status.ContainerStatuses, agentPod(1, 30).Pod.Status.ContainerStatuses
	})
	for name, c := range map[string]struct {
		agent   build.PodBuilder
		started int
		surge   bool
		want    Result
	}{
		"before the first agent pod was ready": {agent: agentPod(1, 30), started: 12, want: early(18)},
		"before it was even created":           {agent: agentPod(4, 40), started: 2, want: early(38)},
		"older than a young node's second":     {agent: agentPod(60, 90), started: 40, want: Result{Doubt: Replaced}},
		"a surging agent's first pod":          {agent: agentPod(1, 30), started: 12, surge: true, want: early(18)},
		"after it":                             {agent: agentPod(1, 30), started: 40},
		"in the same second":                   {agent: agentPod(1, 30), started: 30, want: Result{Doubt: SameSecond}},
		"within minReady":                      {agent: agentPod(1, 30), started: 31, want: Result{Doubt: Settling}},

		"older than a rolling update":   {agent: agentPod(hour, hour+30), started: 12, want: Result{Doubt: Replaced}},
		"during a rolling update":       {agent: agentPod(hour, hour+30), started: hour + 5, want: early(25)},
		"during a surge":                {agent: agentPod(hour, hour+30), started: hour + 5, surge: true, want: Result{Doubt: Replaced}},
		"during a surge that stumbled":  {agent: restarted(agentPod(hour, 0), hour+20, hour+50), started: hour + 25, surge: true, want: Result{Doubt: Replaced}},
		"on a Node that was made again": {agent: agentPod(-hour, 30-hour), started: -day, want: Result{Doubt: Replaced}},
		"after a rolling update":        {agent: agentPod(hour, hour+30), started: hour + 60},

		"older than a restart":           {agent: restarted(agentPod(1, 30), hour, hour+30), started: 40, want: Result{Doubt: Replaced}},
		"older than an early restart":    {agent: restarted(agentPod(1, 30), 60, 90), started: 40, want: Result{Doubt: Replaced}},
		"older than a sidecar's restart": {agent: sidecar, started: 40, want: Result{Doubt: Replaced}},
		"older than its Node":            {agent: agentPod(1, 30), started: -day, want: Result{Doubt: OlderPod}},
		"first up after a reboot":        {agent: restarted(agentPod(1, 30), hour, hour+30), started: hour + 3, want: early(27)},

		"older than a probe's recovery":      {agent: agentPod(1, 30).Status(build.ProbeFailing, at(hour)).Status(build.Ready, at(hour+9)), started: 40, want: Result{Doubt: LateReady}},
		"and older than the container too":   {agent: agentPod(1, hour), started: 5, want: early(6)},
		"older than a blip in the network":   {agent: lostTouch, started: 40},
		"the agent has never been ready":     {agent: agentPod(1, 0).Status(build.CrashLoopBackOff, at(20)), started: 5, want: stillUnready(5)},
		"older than the agent's failure":     {agent: agentPod(1, 30).Status(build.CrashLoopBackOff, at(hour)), started: 40, want: Result{Doubt: Replaced}},
		"since the agent's failure":          {agent: agentPod(1, 30).Status(build.CrashLoopBackOff, at(hour)), started: hour + 5, want: stillUnready(hour + 5)},
		"older than an update that is stuck": {agent: agentPod(hour, 0), started: 40, want: Result{Doubt: Replaced}},
	} {
		t.Run(name, func(t *testing.T) {
			daemon := needs.Daemon{Agent: &policy.Agent{MinReady: 2 * time.Second}, DaemonSet: &appsv1.DaemonSet{}, Pods: []*corev1.Pod{c.agent.Pod}}
			if c.surge {
				daemon.DaemonSet.Spec.UpdateStrategy.RollingUpdate = &appsv1.RollingUpdateDaemonSet{MaxSurge: new(intstr.FromInt32(1))}
			}
			start := reportedStart(build.Pod("p").Status(build.Ready, at(c.started)).Pod)
			assert.Equal(t, c.want, Judge(start, daemon, at(0), at(day)))
		})
	}
}

func TestAPodRunsFromItsSandboxOn(t *testing.T) {
	stuckInInit := build.Pod("p").Status(build.ImagePullBackOff, at(0)).Pod
	assert.Equal(t, corev1.PodPending, stuckInInit.Status.Phase)
	assert.True(t, IsRunning(stuckInInit))
	stuckInInit.Status.Conditions = nil
	assert.False(t, IsRunning(stuckInInit))
}

func TestJudgeWithLessToGoOn(t *testing.T) {
	daemon := func(pods ...*corev1.Pod) needs.Daemon {
		return needs.Daemon{Agent: &policy.Agent{}, DaemonSet: &appsv1.DaemonSet{}, Pods: pods}
	}
	exactly := func(seconds int) Start { return Start{at(seconds), at(seconds)} }
	first := agentPod(5, 30).Pod
	assert.Equal(t, Result{Doubt: NoAgentPod}, Judge(exactly(5), daemon(), at(0), at(day)))
	assert.Equal(t, Result{Doubt: UnknownNode}, Judge(exactly(5), daemon(first), time.Time{}, at(day)))
	assert.Equal(t, Result{}, Judge(exactly(hour+5), daemon(agentPod(hour, 0).Pod, first), at(0), at(day)), "the old pod of a surge serves")

	// With no sandbox condition, the start lies between the pod's admission and its first container's.
	bare := func(admitted, running int) Start {
		pod := build.Pod("p").Status(build.ImagePullBackOff, at(admitted)).Status(build.Ready, at(running)).Pod
		pod.Status.Conditions = nil
		return reportedStart(pod)
	}
	assert.Equal(t, early(10), Judge(bare(5, 20), daemon(first), at(0), at(day)))
	assert.Equal(t, Result{Doubt: NoSandbox}, Judge(bare(5, 40), daemon(first), at(0), at(day)))
}
