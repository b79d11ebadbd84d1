package agentreadiness

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/daemongate/daemongate/test/build"
)

const failOpenArgs = `
agents:
  - {name: cni, daemonSets: [{namespace: kube-system, name: cni}], failOpenAfter: 10s}`

// preFilter starts a cycle by hand.
func (w *world) preFilter(pod *corev1.Pod) (fwk.CycleState, []fwk.NodeInfo, *fwk.Status) {
	state, nodes := framework.NewCycleState(), w.framework.snapshot()
	_, status := w.PreFilter(w.ctx, state, pod, nodes)
	return state, nodes, status
}

func (w *world) pods(count int, template build.PodBuilder) (pods []*corev1.Pod) {
	for i := range count {
		pod := template.DeepCopy()
		pod.Name = fmt.Sprintf("%s-%d", template.Name, i)
		w.put(pod)
		pods = append(pods, pod)
	}
	return pods
}

func (w *world) pod(builder build.PodBuilder) *corev1.Pod { return w.pods(1, builder)[0] }

func TestPreFilterWaitsForOurOwnHandlers(t *testing.T) {
	w := newUnsyncedWorld(t, compile(t, cniArgs))
	ctx, cancel := context.WithCancel(w.ctx)
	cancel()
	_, status := w.PreFilter(ctx, framework.NewCycleState(), build.Pod("web").Pod, nil)
	assert.ErrorIs(t, status.AsError(), context.Canceled)
}

func TestPermitRejectsANodeThatPreFilterSkippedAndTheTrackerHasNotSeen(t *testing.T) {
	w, cni := warmingWorld(t, cniArgs)
	w.agentIs(build.Ready, "new", cni)
	// One node goes as another comes, so their number gives nothing away.
	require.NoError(t, w.informerFor(&corev1.Node{}).GetStore().Delete(w.cluster.node("new")))
	notify := w.store(build.Node("a-newer").Node)
	pod := w.pod(build.Pod("web").Select(corev1.LabelHostname, "a-newer"))

	w.framework.cycle()
	w.framework.finish()
	assert.Contains(t, w.framework.messages[pod.UID], "agent cni is warming (node not seen yet)")

	notify()
	w.settle()
	assert.Equal(t, 1, w.ledger.heldPods())
}

func TestANodeIsClosedUntilTheTrackerHasSeenItLoseATaint(t *testing.T) {
	w := newWorld(t, compile(t, cniArgs))
	w.put(build.Agent("kube-system/cni").TolerateNone().DaemonSet(), build.Node("node").Taint("dedicated", corev1.TaintEffectNoSchedule).Node)
	untainted := w.cluster.node("node").DeepCopy()
	untainted.Spec.Taints = nil
	w.store(untainted)
	pod := w.pod(build.Pod("web"))

	w.framework.cycle()
	w.framework.finish()
	assert.Empty(t, w.nodeOf(pod), "the agent should run there now")
}

func TestAReleaseThatComesBeforeTheFrameworkHasRegisteredThePodIsNotLost(t *testing.T) {
	w, cni := warmingWorld(t, cniArgs)
	pod := w.pod(build.Pod("web"))
	w.framework.cycle()
	w.framework.cycle()
	w.agentIs(build.Ready, "new", cni)

	assert.Equal(t, w.time.Now().Add(registrationRetry), w.reviewNodes())
	w.framework.register()
	w.advance(registrationRetry)
	w.settle()
	assert.Equal(t, "new", w.nodeOf(pod))
	assert.Equal(t, 2, w.framework.cycles)
}

func TestPreBindRefusesANodeThatClosedAfterTheRelease(t *testing.T) {
	w, cni := warmingWorld(t, cniArgs)
	pod := w.pod(build.Pod("web"))
	w.settle()
	w.agentIs(build.Ready, "new", cni)
	w.reviewNodes()
	w.agentIs(build.CrashLoopBackOff, "new", cni)

	w.settle()
	assert.Empty(t, w.nodeOf(pod))
	assert.Equal(t, 1, w.ledger.heldPods())
}

func TestANodeThatOpensBetweenTheTwoPassesWins(t *testing.T) {
	w, cni := warmingWorld(t, cniArgs)
	w.put(build.Node("other").Node)
	pod := w.pod(build.Pod("web"))
	w.framework.cycle()

	w.agentIs(build.Ready, "other", cni)
	w.framework.cycle()
	w.framework.finish()
	assert.Equal(t, "other", w.nodeOf(pod))
}

func TestASecondPassLooksOnlyAtNodesThatCouldHaveChanged(t *testing.T) {
	w, cni := warmingWorld(t, cniArgs)
	fillers := map[string]*corev1.Pod{}
	for _, name := range []string{"full", "freed"} {
		w.put(build.Node(name).Node)
		w.agentIs(build.Ready, name, cni)
		fillers[name] = w.pod(build.Pod(name).CPU("4").On(name))
	}
	w.advance(time.Minute)
	pod := w.pod(build.Pod("web"))
	w.framework.cycle()
	w.remove(fillers["freed"])

	result, _ := w.PreFilter(w.ctx, framework.NewCycleState(), pod, w.framework.snapshot())
	require.NotNil(t, result)
	assert.ElementsMatch(t, []string{"new", "freed"}, result.NodeNames.UnsortedList())
}

func TestANarrowedPassThatFailsIsFollowedByAWholeOne(t *testing.T) {
	w, _ := warmingWorld(t, cniArgs)
	w.pod(build.Pod("web"))
	w.framework.cycle()
	w.framework.refuses = func(*corev1.Pod, string) bool { return true }
	w.settle()
	assert.Equal(t, 3, w.framework.cycles)
}

func TestPreemptionsCloneOfASecondPassAdmitsNoWarmingNode(t *testing.T) {
	w, _ := warmingWorld(t, cniArgs)
	pod := w.pod(build.Pod("web"))
	w.framework.cycle()
	state, nodes, status := w.preFilter(pod)
	require.Nil(t, status, "a second pass is never skipped")

	clone := state.Clone()
	require.Nil(t, w.RemovePod(w.ctx, clone, pod, nil, nodes[0]))
	assert.Equal(t, fwk.UnschedulableAndUnresolvable, w.Filter(w.ctx, clone, pod, nodes[0]).Code())
	assert.Nil(t, w.Filter(w.ctx, state, pod, nodes[0]), "the cycle's own state is not strict")
}

func TestPreemptionEvictsNothingFromANodeThatClosedDuringTheCycle(t *testing.T) {
	w, cni := warmingWorld(t, cniArgs)
	w.put(build.Node("a-ready").Node)
	w.agentIs(build.Ready, "a-ready", cni)
	pod := w.pod(build.Pod("web"))
	state, nodes, _ := w.preFilter(pod)
	w.agentIs(build.CrashLoopBackOff, "a-ready", cni)

	require.Nil(t, w.RemovePod(w.ctx, state, pod, nil, nodes[0]))
	assert.Equal(t, fwk.UnschedulableAndUnresolvable, w.Filter(w.ctx, state, pod, nodes[0]).Code())
}

func TestANominatedPodGetsNoTokenUntilItLosesTheNomination(t *testing.T) {
	w, _ := warmingWorld(t, cniArgs)
	pod := w.pod(build.Pod("web").With(func(p *corev1.Pod) { p.Status.NominatedNodeName = "elsewhere" }))
	w.settle()
	require.Zero(t, w.ledger.heldPods())

	pod = pod.DeepCopy()
	pod.Status.NominatedNodeName = ""
	w.put(pod)
	w.settle()
	assert.Equal(t, 1, w.ledger.heldPods())
}

func TestPodsWhoseReservationCannotWaitAreNeverHeld(t *testing.T) {
	required := []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{}}}
	for name, change := range map[string]func(*corev1.Pod){
		"Coscheduling gang": func(p *corev1.Pod) { p.Labels = map[string]string{coschedulingLabel: "job"} },
		"Kubernetes gang":   func(p *corev1.Pod) { p.Spec.SchedulingGroup = &corev1.PodSchedulingGroup{PodGroupName: new("job")} },
		"DRA claim":         func(p *corev1.Pod) { p.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu"}} },
		"unbound claim":     func(p *corev1.Pod) { build.PodBuilder{Pod: p}.Claim("unbound") },
		"affinity": func(p *corev1.Pod) {
			p.Spec.Affinity = &corev1.Affinity{PodAffinity: &corev1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: required}}
		},
		"anti-affinity": func(p *corev1.Pod) {
			p.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: required}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			w, cni := warmingWorld(t, cniArgs)
			w.put(build.Claim("unbound", nil))
			pod := w.pod(build.Pod("web").With(change))
			w.settle()
			assert.Zero(t, w.ledger.heldPods())
			assert.Contains(t, w.framework.messages[pod.UID], "agent cni is warming")

			w.agentIs(build.Ready, "new", cni)
			w.settle()
			assert.Equal(t, "new", w.nodeOf(pod))
		})
	}
}

func TestAGangMemberIsRejectedInAnotherPluginsPermitWhenItsNodeCloses(t *testing.T) {
	w, cni := warmingWorld(t, cniArgs)
	w.framework.gang = func(*corev1.Pod) bool { return true }
	w.agentIs(build.Ready, "new", cni)
	pod := w.pod(build.Pod("member").Label(coschedulingLabel, "job"))
	w.settle()
	w.wait(time.Minute)
	require.Len(t, w.framework.attempts, 1)

	w.agentIs(build.ProbeFailing, "new", cni)
	w.settle()
	assert.Empty(t, w.framework.attempts)
	assert.Contains(t, w.framework.messages[pod.UID], "agent cni")
}

func TestAHoldEndsWhenAnAgentThatCameLaterNeedsItsRoom(t *testing.T) {
	w, _ := warmingWorld(t, cniArgs+"\n  - {name: late, optional: true, daemonSets: [{namespace: kube-system, name: late}]}")
	w.pods(4, build.Pod("web").CPU("1"))
	w.settle()
	require.Equal(t, 4, w.ledger.heldPods())

	// A template's limits are the requests of its pods.
	w.put(build.Agent("kube-system/late").With(func(p *corev1.Pod) {
		p.Spec.Containers[0].Resources = corev1.ResourceRequirements{Limits: build.Pod("").CPU("2").Spec.Containers[0].Resources.Requests}
	}).DaemonSet())
	w.settle()
	assert.Equal(t, 2, w.ledger.heldPods())
}

func TestMovesThatComeToNothingBackOff(t *testing.T) {
	w, cni := warmingWorld(t, "holdTimeout: 10m\nstuckAfter: 1h"+cniArgs)
	pods := w.pods(20, build.Pod("web"))
	w.settle()
	w.framework.refuses = func(_ *corev1.Pod, node string) bool { return node == "wrong-zone" }
	w.put(build.Node("wrong-zone").Node)
	w.agentIs(build.Ready, "wrong-zone", cni)
	w.wait(2 * time.Second)

	before := w.framework.cycles
	for range 300 {
		w.remove(w.pod(build.Pod("churn").On("wrong-zone")))
		w.wait(time.Second)
	}
	assert.Less(t, w.framework.cycles-before, 15)

	w.framework.refuses = func(*corev1.Pod, string) bool { return false }
	w.remove(w.pod(build.Pod("churn").On("wrong-zone")))
	w.wait(maxMoveBackoff + 3*time.Second)
	for _, pod := range pods {
		assert.Equal(t, "wrong-zone", w.nodeOf(pod))
	}
}

func TestANodeThatFailsOpenTakesAPodOnlyWhenNoReadyNodeFits(t *testing.T) {
	for _, holdTimeout := range []string{"0s", "2m"} {
		t.Run("holdTimeout "+holdTimeout, func(t *testing.T) {
			w, cni := warmingWorld(t, "holdTimeout: "+holdTimeout+failOpenArgs)
			first := w.pod(build.Pod("first"))
			w.wait(9 * time.Second)
			require.Empty(t, w.nodeOf(first))
			w.wait(time.Second)
			assert.Equal(t, "new", w.nodeOf(first))
			assert.Contains(t, <-w.framework.recorder.Events, "Warning FailedOpen Bound to node new as a last resort, although agent cni is stuck")

			w.put(build.Node("ready").Node)
			w.agentIs(build.Ready, "ready", cni)
			second := w.pod(build.Pod("second"))
			w.settle()
			assert.Equal(t, "ready", w.nodeOf(second))
		})
	}
}

func TestAGangMemberReachesANodeThatFailsOpenWithNoFailedPass(t *testing.T) {
	w, _ := warmingWorld(t, failOpenArgs)
	w.wait(10 * time.Second)
	pod := w.pod(build.Pod("member").Label(coschedulingLabel, "job"))
	w.settle()
	assert.Equal(t, "new", w.nodeOf(pod))
	assert.Equal(t, 1, w.framework.cycles)
}

func TestATaintThatComesDuringTheCycleEndsTheHold(t *testing.T) {
	w, _ := warmingWorld(t, cniArgs)
	w.pod(build.Pod("web"))
	w.framework.cycle()
	w.framework.gang = func(*corev1.Pod) bool { // Runs between Filter and Permit.
		w.changeNode("new", func(n *corev1.Node) {
			build.NodeBuilder{Node: n}.Taint("karpenter.sh/disrupted", corev1.TaintEffectNoSchedule)
		})
		return false
	}
	w.settle()
	w.wait(time.Second)
	assert.Zero(t, w.ledger.heldPods())
}

func TestHeldPodsLeaveRoomForADaemonSetThatOnlyTheyRequire(t *testing.T) {
	w, _ := warmingWorld(t, cniArgs)
	w.put(build.Agent("default/cache").CPU("1").DaemonSet())
	w.pods(4, build.Pod("web").CPU("1").Annotate("daemongate.io/requires", "default/cache"))
	w.settle()
	assert.Equal(t, 3, w.ledger.heldPods())
}

func TestTheAgentIsNamedOnATaintedNodeThatTheTrackerHasNotSeen(t *testing.T) {
	w, cni := warmingWorld(t, cniArgs)
	w.agentIs(build.Ready, "new", cni)
	notify := w.store(build.Node("newer").Taint("starting", corev1.TaintEffectNoSchedule).Node)
	pod := w.pod(build.Pod("web").Select(corev1.LabelHostname, "newer"))
	w.framework.cycle()
	assert.Contains(t, w.framework.messages[pod.UID], "agent cni is warming (node not seen yet)")
	require.Len(t, w.framework.active, 1, "that cause will not last, so the pod is tried again")

	notify()
	w.settle()
	assert.Contains(t, w.framework.messages[pod.UID], "agent cni is warming (kube-system/cni: no pod)")
}

func TestPodsThatCannotUseANodeAreNotWokenByIt(t *testing.T) {
	w, cni := warmingWorld(t, "holdTimeout: 0s"+cniArgs)
	w.put(build.Node("other").Node)
	w.pods(10, build.Pod("web").Select(corev1.LabelHostname, "other"))
	w.settle()

	before := w.framework.cycles
	w.agentIs(build.Ready, "new", cni)
	w.settle()
	assert.Equal(t, before, w.framework.cycles)
}

func TestFilterSharesNoStatus(t *testing.T) {
	w, _ := warmingWorld(t, cniArgs)
	pod := w.pod(build.Pod("web"))
	state, nodes, _ := w.preFilter(pod)
	first := w.Filter(w.ctx, state, pod, nodes[0])
	assert.NotSame(t, first, w.Filter(w.ctx, state, pod, nodes[0]))
}

func TestFilterAllocatesNothingWhenItAccepts(t *testing.T) {
	w, cni := warmingWorld(t, cniArgs)
	w.put(build.Node("a-ready").Node)
	w.agentIs(build.Ready, "a-ready", cni)
	pod := w.pod(build.Pod("web").Annotate("daemongate.io/requires", "kube-system/cni"))
	state, nodes, status := w.preFilter(pod)
	require.Nil(t, status)
	require.Nil(t, w.Filter(w.ctx, state, pod, nodes[0]))
	assert.Zero(t, testing.AllocsPerRun(100, func() { w.Filter(w.ctx, state, pod, nodes[0]) }))
}

func TestNoRuleRunsWhileEveryNodeIsReady(t *testing.T) {
	w, cni := warmingWorld(t, `
agents:
  - {name: cni, daemonSets: [{namespace: kube-system, name: cni}], pods: {expression: "true"}}`)
	w.agentIs(build.Ready, "new", cni)
	// Any attempt to work out a pod's needs would now panic.
	w.resolver.Namespaces = nil

	pod := w.pod(build.Pod("web"))
	_, status := w.SignPod(w.ctx, pod)
	require.Nil(t, status)
	w.settle()
	assert.Equal(t, "new", w.nodeOf(pod))
}

func TestPodsAreSignedByTheirNeeds(t *testing.T) {
	w, _ := warmingWorld(t, cniArgs)
	sign := func(pod build.PodBuilder) []fwk.SignFragment {
		fragments, status := w.SignPod(w.ctx, pod.Pod)
		require.Nil(t, status)
		return fragments
	}
	assert.Equal(t, sign(build.Pod("a")), sign(build.Pod("b")))
	assert.NotEqual(t, sign(build.Pod("a")), sign(build.Pod("a").Annotate("daemongate.io/skip", "cni")))
}

func TestAPluginThatIsEnabledInPartFailsClosed(t *testing.T) {
	w, _ := warmingWorld(t, cniArgs)
	pod, state := build.Pod("web").Pod, framework.NewCycleState()
	permit, _ := w.Permit(w.ctx, state, pod, "new")
	for _, status := range []*fwk.Status{w.Filter(w.ctx, state, pod, w.framework.snapshot()[0]), permit, w.PreBind(w.ctx, state, pod, "new")} {
		assert.Equal(t, notEnabled, status.Message())
		assert.True(t, status.IsRejected())
	}
}

func BenchmarkFilter(b *testing.B) {
	w, cni := warmingWorld(b, cniArgs)
	for i := range 5000 {
		name := fmt.Sprintf("ready-%d", i)
		w.put(build.Node(name).Node)
		w.agentIs(build.Ready, name, cni)
	}
	pod := w.pod(build.Pod("web"))
	state, nodes, _ := w.preFilter(pod)
	for name, nodes := range map[string][]fwk.NodeInfo{"accept": nodes[1:], "reject": nodes[:1]} {
		b.Run(name, func(b *testing.B) {
			for i := 0; b.Loop(); i++ {
				w.Filter(w.ctx, state, pod, nodes[i%len(nodes)])
			}
		})
	}
}
