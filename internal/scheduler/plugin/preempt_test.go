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

// urgentPods take a whole node. Permit may hold the first, and not the second.
func urgentPods() map[string]build.PodBuilder {
	return map[string]build.PodBuilder{
		"held":   build.Pod("urgent").CPU("4").Priority(100),
		"parked": build.Pod("urgent").CPU("4").Priority(100).HostPort(80),
	}
}

func TestAnUrgentPodWaitsOutAnAgentsRestartAndEvictsNothing(t *testing.T) {
	for name, urgent := range urgentPods() {
		t.Run(name, func(t *testing.T) {
			withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
				w.joinAndWait(build.Node("full"), build.Ready, cni)
				w.joinAndWait(build.Node("empty"), build.Ready, cni)
				victim := build.Pod("victim").CPU("4").On("full")
				w.add(victim)
				w.agentIs(build.ProbeFailing, "empty", cni)
				w.wait(time.Second)

				w.add(urgent.Needs(cni))
				w.waits("preemption waits up to 1m0s (preemptAfter) for a warming node", urgent)
				w.agentIs(build.Ready, "empty", cni)
				w.isBound("empty", urgent)
				assert.True(w, w.isThere(victim))
			})
		})
	}
}

func TestAnUrgentPodPreemptsOncePreemptAfterHasPassed(t *testing.T) {
	for _, after := range []time.Duration{0, 3 * time.Second} {
		for name, urgent := range urgentPods() {
			t.Run(name+" for "+after.String(), func(t *testing.T) {
				withCNI(t, setup{args: "preemptAfter: " + after.String() + cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
					w.joinAndWait(build.Node("ready"), build.Ready, cni)
					w.joinAndWait(build.Node("warming"), build.ProbeFailing, cni)
					w.add(build.Pod("victim").CPU("4").On("ready"))
					created := time.Now()
					w.add(urgent.Needs(cni))

					w.isBound("ready", urgent)
					evictions := w.api.observer.Evictions("daemongate", after)
					require.Len(t, evictions, 1)
					assert.GreaterOrEqual(t, evictions[0].At.Sub(created), after)
				})
			})
		}
	}
}

func TestAnUrgentPodPreemptsWhereEveryNodeFailsOpen(t *testing.T) {
	withCNI(t, setup{args: failOpenArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.joinAndWait(build.Node("broken"), build.ProbeFailing, cni)
		low := build.Pod("low").CPU("4").Needs()
		w.add(low)
		w.isBound("broken", low)

		urgent := build.Pod("urgent").CPU("4").Priority(100).Needs()
		w.add(urgent)
		w.isBound("broken", urgent)
	})
}

func TestNothingIsEvictedFromAWarmingNode(t *testing.T) {
	withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.joinAndWait(build.Node("full"), build.ProbeFailing, cni)
		victim := build.Pod("victim").CPU("4").On("full")
		// A second warming node with room makes the pod try for a hold.
		w.joinAndWait(build.Node("roomy"), build.ProbeFailing, cni)
		urgent := build.Pod("urgent").CPU("4").Priority(100).Needs(cni)
		w.add(victim, urgent)
		w.holds(1)
		w.changeNode("roomy", func(n *corev1.Node) { n.Spec.Unschedulable = true })
		w.waits("were unschedulable", urgent)
		w.wait(calm)
		require.True(w, w.isThere(victim))

		// Only NodeResourcesFit has rejected this node, and yet its opening wakes the pod.
		w.agentIs(build.Ready, "full", cni)
		w.isBound("full", urgent)
	})
}

func TestHoldsGiveWayToAPodThatCanStartAtOnce(t *testing.T) {
	for name, priority := range map[string]int32{"of the same priority": 0, "that could evict instead": 100} {
		t.Run(name, func(t *testing.T) {
			withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
				w.joinAndWait(build.Node("full"), build.Ready, cni)
				w.joinAndWait(build.Node("new"), build.ProbeFailing, cni)
				running := build.Pod("running").CPU("4").On("full")
				w.add(running)
				w.replicas(4, build.Pod("web").CPU("1").Needs(cni))
				w.holds(4)

				independent := build.Pod("independent").CPU("2").Priority(priority).Annotate(skip, "*")
				w.add(independent)
				w.isBound("new", independent)
				w.holds(2)
				assert.True(w, w.isThere(running))
			})
		})
	}
}

func TestAParkedUrgentPodGetsTheRoomOfHeldOnesWithNoEviction(t *testing.T) {
	withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.joinAndWait(build.Node("new"), build.ProbeFailing, cni)
		low := w.replicas(4, build.Pod("low").CPU("1").Needs(cni))
		w.holds(4)
		urgent := build.Pod("urgent").CPU("2").Priority(100).HostPort(80).Needs(cni)
		w.add(urgent)
		w.waits("agent cni is warming", urgent)

		w.agentIs(build.Ready, "new", cni)
		w.isBound("new", urgent)
		w.settlesAt(2, "new", "Insufficient cpu", low)
		assert.Len(w, w.api.pods(), len(low)+1, "a pod was deleted")
	})
}
