package plugin

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/test/build"
)

func (w *world) statusWrites() (writes int) {
	for _, action := range w.api.Actions() {
		if action.GetVerb() == "patch" && action.GetSubresource() == "status" {
			writes++
		}
	}
	return writes
}

func TestANodeThatJoinsRetriesNoPodAndOneThatOpensOnlyThoseThatFit(t *testing.T) {
	withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.joinAndWait(build.Node("small").CPU("100m"), build.Ready, cni)
		pods := w.replicas(50, build.Pod("web").CPU("1"))
		cycles, writes := w.cycles(), w.statusWrites()
		require.Equal(w, 50, writes)

		w.join(build.Node("new").NotReady().Taint(corev1.TaintNodeNotReady, corev1.TaintEffectNoSchedule), build.ProbeFailing, cni)
		w.wait(100 * time.Millisecond)
		w.changeNode("new", func(n *corev1.Node) { n.Spec.Taints, n.Status.Conditions[0].Status = nil, corev1.ConditionTrue })
		w.wait(100 * time.Millisecond)
		assert.Equal(w, cycles, w.cycles())

		w.agentIs(build.Ready, "new", cni)
		w.wait(time.Millisecond)
		assert.Equal(w, 4, w.countOn("new", pods))
		assert.Equal(w, cycles+4, w.cycles())
		assert.Equal(w, writes, w.statusWrites())
	})
}

func TestReplicasThatFitNowhereShareTheReasonsOfTheFirst(t *testing.T) {
	withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.joinAndWait(build.Node("small").CPU("500m"), build.Ready, cni)
		for _, pod := range w.replicas(5, build.Pod("web").CPU("1")) {
			w.waitsFor("0/1 nodes are available: 1 Insufficient cpu. ", pod)
		}
		assert.Len(w, w.logged(`running PreFilter plugins for pod`), 4, "these ran no filter")

		w.waitsFor("didn't match Pod's node affinity/selector", w.replicas(1, build.Pod("picky").CPU("1").Select(host, "none"))[0])
		w.isBound("small", w.replicas(1, build.Pod("tiny"))...)
	})
}

func TestOneFailedCycleStandsForItsClassAndWritesNothing(t *testing.T) {
	withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.joinAndWait(build.Node("new"), build.ProbeFailing, cni)
		pods := w.replicas(20, build.Pod("web").HostPort(80))
		w.wait(calm)
		cycles, writes := w.cycles(), w.statusWrites()
		w.agentIs(build.Ready, "new", cni)
		w.wait(500 * time.Millisecond)
		assert.Equal(w, 1, w.countOn("new", pods))
		assert.Equal(w, cycles+2, w.cycles())
		assert.Equal(w, writes, w.statusWrites())

		w.settlesAt(1, "new", "didn't have free ports", pods)
	})
}

func TestAPodThatTheQueueHoldsBackKeepsNoOtherFromItsTurn(t *testing.T) {
	withCNI(t, setup{args: "holdTimeout: 0s" + cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.joinAndWait(build.Node("new"), build.ProbeFailing, cni)
		claim := &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "gpu"}}
		gated := build.Pod("gated").Priority(100).With(func(p *corev1.Pod) {
			p.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimName: &claim.Name}}
		})
		web := build.Pod("web")
		w.add(claim, gated, web)
		w.waits("agent cni", gated, web)
		w.remove(claim)

		w.agentIs(build.Ready, "new", cni)
		// Other cycles keep ending meanwhile.
		for i := range 10 {
			w.add(build.Pod(fmt.Sprint("huge-", i)).CPU("64"))
			w.wait(300 * time.Millisecond)
		}
		assert.Equal(w, "new", w.nodeOf(web.Pod))
	})
}

func TestAPodThatNeedsOnlyTheCNIOfAnAgentIsNotRetriedWithoutEnd(t *testing.T) {
	inWorld(t, setup{args: "agents: [{name: all, daemonSets: [{namespace: kube-system, selector: {}}]}]\ndetect: false"}, func(w *world) {
		cni, logs := agent("cilium"), build.Agent("kube-system/logs").PodNetwork().CPU("64").DaemonSet()
		w.add(cni, logs)
		w.joinAndWait(build.Node("node"), build.Ready, cni, logs)
		w.wait(calm)
		w.add(build.PendingDaemonPod(logs, "elsewhere").Scheduler(config.SchedulerName))
		w.wait(calm)
		assert.EqualValues(w, 1, w.cycles())
	})
}

func TestAPodWhoseHoldHasJustEndedIsNoVictim(t *testing.T) {
	warming(t, setup{args: "holdTimeout: 2s" + cniArgs}, func(w *world, _ *appsv1.DaemonSet) {
		held := build.Pod("held").CPU("4")
		w.add(held)
		w.holds(1)
		// The hold times out between the urgent pod's snapshot and its preemption.
		w.pauseAt(`no node hint.*urgent`, 3*time.Second)
		urgent := build.Pod("urgent").CPU("4").Priority(100).Annotate(skip, "*").Needs()
		w.add(urgent)
		w.isBound("new", urgent)
		assert.True(w, w.isThere(held))
	})
}

func TestAReplicaWithTheReasonsOfTheFirstStillMovesTheHoldsThatGiveWay(t *testing.T) {
	withCNI(t, setup{args: meshArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.add(agent("mesh"))
		w.joinAndWait(build.Node("new"), build.ProbeFailing, cni, agent("mesh"))
		w.replicas(4, build.Pod("meshed").CPU("1").Label("mesh", "on"))
		w.holds(4)
		w.agentIs(build.Ready, "new", cni)
		w.wait(calm)
		for i := range 4 {
			w.isBound("new", w.replicas(1, build.Pod(fmt.Sprint("plain-", i)).CPU("1").Needs(cni))...)
		}
	})
}

func TestAMessageNamesTheAgentOnceTheTaintIsGone(t *testing.T) {
	inWorld(t, setup{args: "agents: [{preset: linkerd-cni}]"}, func(w *world) {
		w.add(build.Agent("linkerd-cni/linkerd-cni").Select("pool", "other").DaemonSet("k8s-app=linkerd-cni"), build.Node("new").Taint(corev1.TaintNodeNotReady, corev1.TaintEffectNoSchedule))
		pod := build.Pod("web").Container("linkerd-proxy")
		w.add(pod)
		w.wait(calm)
		w.waits("untolerated taint", pod)
		w.changeNode("new", func(n *corev1.Node) { n.Spec.Taints = nil })
		w.waits("agent linkerd-cni does not run there", pod)
	})
}
