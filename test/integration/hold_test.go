package integration

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

func TestOnlyThePodsThatStillFitAreReleasedHighestPriorityFirst(t *testing.T) {
	s, cni := withCNI(t, "")
	s.create(highPriority())
	s.join(build.Node("new"), cni)
	low, high := build.Pod("low").CPU("2").Needs(cni), build.Pod("high").CPU("2").PriorityClass("high").Needs(cni)
	s.create(low, high)
	s.holds(2)

	intruder := build.Pod("intruder").CPU("2").Scheduler(corev1.DefaultSchedulerName)
	s.create(intruder)
	s.isBound("new", intruder)
	s.agentIs(build.Ready, "new", cni)

	s.isBound("new", high)
	s.metricIs(holdsEnded("no_room"), 1)
	s.waitsFor("Insufficient cpu", low)
	s.deletePod(intruder)
	s.isBound("new", low)
}

func TestHeldPodsLeaveRoomForAnAgentPodThatHasNotLanded(t *testing.T) {
	s := newStory(t, cluster.Options{})
	const gate = "example.com/not-yet"
	cni := build.Agent("kube-system/cni").Scheduler("daemongate").CPU("1").
		With(func(p *corev1.Pod) { p.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: gate}} }).DaemonSet()
	s.create(cni)
	s.run(cniArgs)
	s.create(build.Node("new"))
	pods := s.replicas(4, build.Pod("web").CPU("1").Needs(cni))
	s.holds(3)
	s.waits("agent cni", pods...)

	s.eventually(func(t *assert.CollectT) {
		agents, err := s.Client.CoreV1().Pods(cni.Namespace).List(s.ctx, metav1.ListOptions{})
		require.NoError(t, err)
		require.Len(t, agents.Items, 1)
		s.changePod(build.PodBuilder{Pod: &agents.Items[0]}, func(p *corev1.Pod) { p.Spec.SchedulingGates = nil })
	})
	s.agentIs(build.Ready, "new", cni)
	s.eventually(func(t *assert.CollectT) { assert.Equal(t, 3, s.countOn(t, "new", pods)) })
}

func TestTheVerboseLogSaysWhyEachPodWentWhereItDid(t *testing.T) {
	s, cni := newStory(t, cluster.Options{}), cniDaemonSet()
	s.create(cni)
	// The overrides are read beside the Lease, and the role is for that namespace.
	s.start(cluster.SchedulerOptions{Config: cluster.ConfigWithArgs(cniArgs) + "leaderElection: {resourceNamespace: daemongate-system}", Flags: []string{"-v=4"}})
	s.join(build.Node("slow"), cni)
	stays, moves := build.Pod("stays").Select(host, "slow").Needs(cni), build.Pod("moves").Needs(cni)
	parks := build.Pod("parks").HostPort(80).Needs(cni)
	s.create(stays, moves, parks)
	s.holds(2)
	s.metricIs("daemongate_parked_pods", 1)
	s.joinReady(build.Node("fast"), cni)
	s.isBound("fast", moves, parks)
	s.agentIs(build.Ready, "slow", cni)
	s.isBound("slow", stays)

	for _, line := range [][4]string{
		{"Held pod", "stays", "slow", "agent cni is warming"},
		{"Parked pod", "parks", "", "no ready node fits"},
		{"Gave pod a turn", "parks", "", "a node may take it"},
		{"Ended hold: moved", "moves", "slow", "Node slow held this pod until a ready node had room"},
		{"Ended hold: released", "stays", "slow", "Node slow held this pod until its agents were ready"},
	} {
		s.logs(fmt.Sprintf(`%q logger="AgentReadiness" pod="default/%s" node=%q why="%s`, line[0], line[1], line[2], line[3]))
	}
	assert.NotContains(t, s.scheduler.Log(), "Each bind costs a pass", "the default plugins have changed")
}

func TestAStuckNodeIsReportedOnceAndTakesNoMoreHolds(t *testing.T) {
	s, cni := withCNI(t, "stuckAfter: 8s")
	pod := build.Pod("web").Needs(cni)
	s.create(pod, build.Node("new"))
	s.agentIs(build.CrashLoopBackOff, "new", cni)

	s.waits("agent cni is stuck (kube-system/cni: CrashLoopBackOff)", pod)
	s.holds(0)
	s.agentIs(build.ImagePullBackOff, "new", cni)
	s.agentIs(build.Ready, "new", cni)
	s.isBound("new", pod)
	s.hasEvent("AgentStuck", "new", "CrashLoopBackOff")
}
