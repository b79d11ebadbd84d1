package plugin

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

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
