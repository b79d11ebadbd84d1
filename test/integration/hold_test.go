package integration

import (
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
	s.waits("Insufficient cpu|no longer fit this pod", low)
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

func TestOnlyAsManyHeldPodsMoveAsAReadyNodeHasRoomFor(t *testing.T) {
	s, cni := withCNI(t, "")
	s.join(build.Node("slow").CPU("10"), cni)
	pods := s.replicas(10, build.Pod("web").CPU("1").Needs(cni))
	s.holds(10)
	filler := build.Pod("filler").CPU("1").On("fast")
	s.create(filler)

	s.joinReady(build.Node("fast"), cni)
	s.eventually(func(t *assert.CollectT) { assert.Equal(t, 3, s.countOn(t, "fast", pods)) })
	s.deletePod(filler)
	s.eventually(func(t *assert.CollectT) { assert.Equal(t, 4, s.countOn(t, "fast", pods)) })
	s.holds(6)
	s.metricIs(holdsEnded("moved"), 4)
}

func TestAHoldEndsWithItsNodeOrItsPod(t *testing.T) {
	s, cni := withCNI(t, "")
	hold := func(name string) build.PodBuilder {
		s.join(build.Node(name), cni)
		pod := build.Pod(name).Needs(cni).Select(corev1.LabelHostname, name)
		s.create(pod)
		s.holds(1)
		return pod
	}

	pod := hold("cordoned")
	s.changeNode("cordoned", func(n *corev1.Node) { n.Spec.Unschedulable = true })
	s.waits("were unschedulable|were cordoned", pod)
	s.holds(0)

	pod = hold("tainted")
	s.changeNode("tainted", func(n *corev1.Node) {
		n.Spec.Taints = []corev1.Taint{{Key: "late", Effect: corev1.TaintEffectNoSchedule}}
	})
	s.waits("untolerated taint|cordoned or tainted", pod)
	s.metricIs(holdsEnded("node_unschedulable"), 2)

	hold("deleted")
	require.NoError(t, s.Client.CoreV1().Nodes().Delete(s.ctx, "deleted", metav1.DeleteOptions{}))
	s.metricIs(holdsEnded("node_deleted"), 1)
	s.holds(0)

	pod = hold("relabelled")
	s.changePod(pod, func(p *corev1.Pod) { p.Labels = map[string]string{"tier": "web"} })
	s.metricIs(holdsEnded("pod_changed"), 1)
	s.holds(1)
	s.deletePod(pod)
	s.metricIs(holdsEnded("pod_deleted"), 1)
	s.holds(0)
}

func TestAHoldThatTimesOutNamesTheAgentAndBeginsAgain(t *testing.T) {
	s, cni := withCNI(t, "holdTimeout: 1s")
	s.join(build.Node("new"), cni)
	pod := build.Pod("web").Needs(cni)
	s.create(pod)
	s.waits("did not turn ready within holdTimeout: agent cni is warming", pod)
	s.eventually(func(t *assert.CollectT) { assert.GreaterOrEqual(t, s.metric(holdsEnded("timeout")), 2.0) })

	s.agentIs(build.Ready, "new", cni)
	s.isBound("new", pod)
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

func TestNothingIsEvictedFromAWarmingNode(t *testing.T) {
	s, cni := withCNI(t, "")
	s.create(highPriority())
	s.join(build.Node("full"), cni)
	victim := build.Pod("victim").CPU("4").On("full")
	// A second warming node with room gives the pod a second pass.
	s.join(build.Node("roomy"), cni)
	urgent := build.Pod("urgent").CPU("4").PriorityClass("high").Needs(cni)
	s.create(victim, urgent)
	s.holds(1)
	s.changeNode("roomy", func(n *corev1.Node) { n.Spec.Unschedulable = true })
	s.waits("were unschedulable|were cordoned", urgent)
	s.metricIs(`scheduler_pending_pods{queue="unschedulable"}`, 1)
	require.Nil(t, s.get(t, victim).DeletionTimestamp)

	// Only NodeResourcesFit has rejected this node, and yet its opening wakes the pod.
	s.agentIs(build.Ready, "full", cni)
	s.isBound("full", urgent)
}

func TestAPodThatCanPreemptOnAReadyNodeDoesNotWait(t *testing.T) {
	s, cni := withCNI(t, "")
	s.create(highPriority())
	s.joinReady(build.Node("ready"), cni)
	s.join(build.Node("warming"), cni)
	urgent := build.Pod("urgent").CPU("4").PriorityClass("high").Needs(cni)
	s.create(build.Pod("victim").CPU("4").On("ready"), urgent)
	s.isBound("ready", urgent)
}

func TestAPreemptedHoldIsTriedAgain(t *testing.T) {
	s, cni := withCNI(t, "")
	s.create(highPriority())
	s.join(build.Node("new"), cni)
	held := build.Pod("held").CPU("4").Needs(cni)
	s.create(held)
	s.holds(1)

	urgent := build.Pod("urgent").CPU("4").PriorityClass("high").Annotate("daemongate.io/skip", "*")
	s.create(urgent)
	s.isBound("new", urgent)
	s.metricIs(holdsEnded("preempted"), 1)
	s.waits("agent cni", held)

	s.joinReady(build.Node("other"), cni)
	s.isBound("other", held)
}

func TestAPodWithRequiredAntiAffinityIsFilteredButNeverHeld(t *testing.T) {
	s, cni := withCNI(t, "")
	s.join(build.Node("new"), cni)
	pod := build.Pod("lonely").Label("app", "lonely").Needs(cni).With(func(p *corev1.Pod) {
		p.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
			RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{
				{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: p.Labels}},
			},
		}}
	})
	s.create(pod)
	s.waits("agent cni is warming", pod)
	s.create(build.Pod("later").Needs(cni))
	s.holds(1)

	s.agentIs(build.Ready, "new", cni)
	s.isBound("new", pod)
	s.metricIs(holdsEnded("released"), 1)
}
