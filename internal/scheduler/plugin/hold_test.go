package plugin

import (
	"testing"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/test/build"
)

func TestOnlyAsManyHeldPodsMoveAsAReadyNodeHasRoomFor(t *testing.T) {
	withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.joinAndWait(build.Node("slow").CPU("10"), build.ProbeFailing, cni)
		pods := w.replicas(10, build.Pod("web").CPU("1").Needs(cni))
		w.holds(10)
		filler := build.Pod("filler").CPU("1").On("fast")
		w.add(filler)

		w.joinAndWait(build.Node("fast"), build.Ready, cni)
		w.eventually(func(t *assert.CollectT) { assert.Equal(t, 3, w.countOn("fast", pods)) })
		w.remove(filler)
		w.eventually(func(t *assert.CollectT) { assert.Equal(t, 4, w.countOn("fast", pods)) })
		w.holds(6)
		w.holdsEnded("moved", 4)
	})
}

func TestAHoldEndsWithItsNodeOrItsPod(t *testing.T) {
	withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		hold := func(name string) build.PodBuilder {
			w.joinAndWait(build.Node(name), build.ProbeFailing, cni)
			pod := build.Pod(name).Needs(cni).Select(corev1.LabelHostname, name)
			w.add(pod)
			w.holds(1)
			return pod
		}

		pod := hold("cordoned")
		w.changeNode("cordoned", func(n *corev1.Node) { n.Spec.Unschedulable = true })
		w.waits("were unschedulable", pod)
		w.holds(0)

		pod = hold("tainted")
		w.changeNode("tainted", func(n *corev1.Node) {
			n.Spec.Taints = []corev1.Taint{{Key: "late", Effect: corev1.TaintEffectNoSchedule}}
		})
		w.waits("untolerated taint", pod)
		w.holdsEnded("node_unschedulable", 2)

		hold("deleted")
		w.remove(build.Node("deleted"))
		w.holdsEnded("node_deleted", 1)
		w.holds(0)

		pod = hold("relabelled")
		w.changePod(pod, func(p *corev1.Pod) { p.Labels = map[string]string{"tier": "web"} })
		w.holdsEnded("pod_changed", 1)
		w.holds(1)
		w.remove(pod)
		w.holdsEnded("pod_deleted", 1)
		w.holds(0)
	})
}

func TestAfterAHoldThePodsMessageNamesThePresentCause(t *testing.T) {
	withCNI(t, setup{args: "holdTimeout: 1s" + cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.joinAndWait(build.Node("new"), build.ProbeFailing, cni)
		pod := build.Pod("web").Needs(cni)
		w.add(pod)
		w.holdsEnded("timeout", 1)
		w.wait(calm)
		assert.Len(w, w.logged("its message may be out of date"), 1)
		w.eventually(func(t *assert.CollectT) {
			message := messageOf(w.newest(pod.Pod))
			assert.Contains(t, message, "0/1 nodes are available: 1 node(s) where agent cni is warming (kube-system/cni: ")
			assert.NotRegexp(t, `held this pod|\.,`, message)
		})

		w.changeNode("new", func(n *corev1.Node) { n.Spec.Unschedulable = true })
		w.agentIs(build.Ready, "new", cni)
		w.waitsFor("were unschedulable", pod)
		w.changeNode("new", func(n *corev1.Node) { n.Spec.Unschedulable = false })
		w.isBound("new", pod)
	})
}

func TestAHeldPodMovesAlthoughTheReadyNodeRepelsAnotherReplica(t *testing.T) {
	for _, apps := range [][]string{{"shunned", "welcome"}, {"welcome", "shunned"}} {
		t.Run("the older is "+apps[0], func(t *testing.T) {
			withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
				w.joinAndWait(build.Node("slow").CPU("8"), build.ProbeFailing, cni)
				for i, app := range apps {
					// The ready node has room for one.
					w.add(build.Pod(app).App(app).CPU("3").Needs(cni))
					w.holds(i + 1)
				}
				w.add(build.Pod("guard").Shun("shunned", host).On("fast"))

				w.joinAndWait(build.Node("fast"), build.Ready, cni)
				w.isBound("fast", build.Pod("welcome"))
				w.holds(1)
			})
		})
	}
}

func TestAPodWithRequiredAntiAffinityIsFilteredButNeverHeld(t *testing.T) {
	withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.joinAndWait(build.Node("new"), build.ProbeFailing, cni)
		pod := build.Pod("lonely").App("lonely").Shun("lonely", host).Needs(cni)
		w.add(pod)
		w.waits("agent cni is warming", pod)
		w.add(build.Pod("later").Needs(cni))
		w.holds(1)

		w.agentIs(build.Ready, "new", cni)
		w.isBound("new", pod)
		w.holdsEnded("released", 1)
	})
}

func TestAPodThatIsHeldOnceItsNodeIsReadyHasTheAgentsCode(t *testing.T) {
	withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.joinAndWait(build.Node("new").Taint(corev1.TaintNodeNotReady, corev1.TaintEffectNoSchedule), build.ProbeFailing, cni)
		pod := build.Pod("web")
		w.add(pod)
		w.wait(calm)
		w.changeNode("new", untainted)
		w.holds(1)
		w.waits("[daemongate:agent=cni]", pod)
	})
}
