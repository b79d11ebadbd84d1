package plugin

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/test/build"
)

func TestTheMessageNamesTheAgentWhereATaintRejectsTheNodeFirst(t *testing.T) {
	withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.joinAndWait(build.Node("new").Taint("node.cilium.io/agent-not-ready", corev1.TaintEffectNoSchedule), build.ProbeFailing, cni)
		pod := build.Pod("web").Needs(cni)
		w.add(pod)
		w.waits("untolerated taint", pod)
		w.waits("agent cni is warming", pod)

		w.changeNode("new", func(n *corev1.Node) { n.Spec.Taints = nil })
		w.holds(1)
		w.agentIs(build.Ready, "new", cni)
		w.isBound("new", pod)
	})
}

func TestAReadyFromBeforeARebootIsNotBelieved(t *testing.T) {
	withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.joinAndWait(build.Node("node"), build.Ready, cni)
		w.changeNode("node", func(n *corev1.Node) { n.Status.NodeInfo.BootID = "second-boot" })
		w.wait(time.Second)
		pod := build.Pod("web").Needs(cni)
		w.add(pod)
		w.waits("no report since the node restarted", pod)

		w.agentIs(build.ProbeFailing, "node", cni)
		w.agentIs(build.Ready, "node", cni)
		w.isBound("node", pod)
	})
}

func TestAnnotationsChangeTheNeedsOfTheirOwnPodAlone(t *testing.T) {
	withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		cache := build.Agent("default/cache").DaemonSet()
		w.joinAndWait(build.Node("new"), build.ProbeFailing, cni)
		skipping := build.Pod("skipping").Annotate(skip, "*")
		typo := build.Pod("typo").Annotate(requires, "cnii").Needs(cni)
		excessive := build.Pod("excessive").Annotate(requires, strings.Repeat("cni,", 65))
		cached := build.Pod("cached").Annotate(requires, " cni,\n default/cache,").Needs(cni, cache)
		plain := build.Pod("plain").Needs(cni)
		w.add(typo, excessive, cached, skipping, plain)
		w.isBound("new", skipping)
		w.waits(`unknown agent "cnii"; did you mean "cni"?`, typo)
		w.waits("more than 64 items", excessive)
		w.waits("there is no DaemonSet default/cache", cached)

		w.add(cache)
		w.waits("agent default/cache is warming", cached)
		w.agentIs(build.Ready, "new", cni)
		w.isBound("new", plain)
		w.changePod(typo, func(p *corev1.Pod) { p.Annotations[requires] = "cni" })
		w.isBound("new", typo)
		w.add(build.DaemonPod(cache, "new").Status(build.Ready, time.Now()))
		w.isBound("new", cached)
	})
}

func TestOneReadyNodeWinsAmongHundredsOfWarmingOnes(t *testing.T) {
	withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		// The warming nodes are larger, so scoring favours them.
		for i := range 400 {
			w.create(build.Node(fmt.Sprint("warming-", i)).CPU("64"))
		}
		w.joinAndWait(build.Node("ready"), build.Ready, cni)
		w.isBound("ready", w.replicas(20, build.Pod("web").Needs(cni).TolerateAll())...)
	})
}

func TestFilterOnlyWakesPodsWhenMinReadyHasPassed(t *testing.T) {
	const args = "holdTimeout: 0s\nagents: [{name: cni, daemonSets: [{namespace: kube-system}], minReady: 2s}]"
	warming(t, setup{args: args}, func(w *world, cni *appsv1.DaemonSet) {
		pod := build.Pod("web").Needs(cni)
		w.add(pod)
		w.waits("agent cni is warming", pod)
		w.holds(0)

		// A timestamp from the past must not shorten the wait.
		w.changePod(build.DaemonPod(cni, "new"), func(agent *corev1.Pod) { build.SetStatus(agent, build.Ready, time.Now().Add(-time.Hour)) })
		began := time.Now()
		w.isBound("new", pod)
		assert.GreaterOrEqual(w, time.Since(began), 2*time.Second)
	})
}

func TestANodeWhereTheAgentNeverRunsIsOpenButAStartUpTaintDoesNotCount(t *testing.T) {
	inWorld(t, setup{args: "ignoreTaints: [example.com/starting]" + cniArgs}, func(w *world) {
		pod := build.Pod("web").TolerateAll().Needs()
		w.add(build.Agent("kube-system/cni").TolerateNone().DaemonSet(), build.Node("starting").Taint("example.com/starting", corev1.TaintEffectNoSchedule), pod)
		w.waits("agent cni is warming", pod)
		w.add(build.Node("dedicated").Taint("example.com/dedicated", corev1.TaintEffectNoSchedule))
		w.isBound("dedicated", pod)
	})
}

func TestAnUnrelatedDaemonSetsChangesRetryNoPod(t *testing.T) {
	withCNI(t, setup{args: "stuckAfter: 1h" + cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		cache, unrelated := build.Agent("default/cache").DaemonSet(), build.Agent("default/logs").DaemonSet()
		w.add(cache, unrelated)
		w.joinAndWait(build.Node("node"), build.Ready, cni, cache, unrelated)
		w.agentIs(build.ProbeFailing, "node", cache)
		w.submit(100, build.Pod("urgent").CPU("64").Priority(100).Annotate(requires, "default/cache"))
		w.wait(calm)

		before := w.cycles()
		for i := range 50 {
			w.agentIs([]build.State{build.CrashLoopBackOff, build.Ready}[i%2], "node", unrelated)
			w.wait(100 * time.Millisecond)
		}
		w.isBound("node", w.replicas(1, build.Pod("web").Needs(cni))...)
		assert.Equal(w, before+1, w.cycles())
	})
}
