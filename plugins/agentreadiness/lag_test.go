package agentreadiness

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/daemongate/daemongate/test/build"
)

func TestPreBindRefusesAFailureThatTheTrackerHasYetToHearOf(t *testing.T) {
	agentPod := func(w *world, cni *appsv1.DaemonSet) *corev1.Pod {
		return w.get(build.DaemonPod(cni, "new").Pod).DeepCopy()
	}
	for name, fail := range map[string]func(*world, *appsv1.DaemonSet){
		"not ready": func(w *world, cni *appsv1.DaemonSet) {
			w.store(build.PodBuilder{Pod: agentPod(w, cni)}.Status(build.CrashLoopBackOff, w.time.Now()).Pod)
		},
		"deleted":     func(w *world, cni *appsv1.DaemonSet) { require.NoError(w, w.cluster.pods.Delete(agentPod(w, cni))) },
		"driver gone": func(w *world, _ *appsv1.DaemonSet) { w.store(build.CSINode("new", "another")) },
	} {
		t.Run(name, func(t *testing.T) {
			w, cni := warmingWorld(t, cniArgs)
			w.put(build.CSINode("new", "disk"))
			w.agentIs(build.Ready, "new", cni)
			pod := w.pod(build.Pod("web"))
			w.framework.cycle()

			fail(w, cni)
			w.framework.finish()
			assert.Empty(t, w.nodeOf(pod))
			assert.Contains(t, w.framework.messages[pod.UID], "agent cni")
		})
	}
}

func TestAnExpiredHoldFindsRoomThatNoEventAnnounced(t *testing.T) {
	w, cni := warmingWorld(t, cniArgs)
	w.put(build.Node("ready").Node)
	w.agentIs(build.Ready, "ready", cni)
	w.advance(time.Minute)
	w.framework.refuses = func(_ *corev1.Pod, node string) bool { return node == "ready" }
	pods := w.pods(3, build.Pod("web"))
	w.settle()
	require.Equal(t, 3, w.ledger.heldPods())

	w.framework.refuses = func(*corev1.Pod, string) bool { return false }
	w.wait(w.policy.HoldTimeout)
	for _, pod := range pods {
		assert.Equal(t, "ready", w.nodeOf(pod))
	}
}

func TestRoomFromAResizeBetweenTheTwoPassesWins(t *testing.T) {
	w, filler := fullWorld(t)
	pod := w.pod(build.Pod("web"))
	w.framework.cycle()

	w.put(build.PodBuilder{Pod: filler.DeepCopy()}.CPU("1").Pod)
	w.framework.cycle()
	w.settle()
	assert.Equal(t, "ready", w.nodeOf(pod))
}

func TestAPodIsTriedAgainIfItsCycleSawANominationThatIsGone(t *testing.T) {
	w, _ := warmingWorld(t, cniArgs)
	stale := w.pod(build.Pod("web")).DeepCopy()
	stale.Status.NominatedNodeName = "elsewhere"
	cycle := &attempt{}
	w.framework.attempts[stale.UID] = cycle

	state, _, _ := w.preFilter(stale)
	w.PostFilter(w.ctx, state, stale, framework.NewDefaultNodeToStatus())
	assert.True(t, cycle.retry)
}

func TestAHoldEndsWhenAnotherSchedulerBindsAPodThatShunsIt(t *testing.T) {
	for name, c := range map[string]struct {
		app, topologyKey, node string
		ends                   bool
	}{
		"on the node":       {"web", corev1.LabelHostname, "new", true},
		"in the zone":       {"web", corev1.LabelTopologyZone, "neighbour", true},
		"on another node":   {"web", corev1.LabelHostname, "neighbour", false},
		"shuns another app": {"db", corev1.LabelHostname, "new", false},
		"no such topology":  {"web", "rack", "new", false},
	} {
		t.Run(name, func(t *testing.T) {
			w, _ := warmingWorld(t, cniArgs)
			w.changeNode("new", func(n *corev1.Node) { n.Labels[corev1.LabelTopologyZone] = "a" })
			w.put(build.Node("neighbour").Label(corev1.LabelTopologyZone, "a").Node)
			pod := w.pod(build.Pod("web").Label("app", "web").Select(corev1.LabelHostname, "new"))
			w.settle()
			require.Equal(t, 1, w.ledger.heldPods())

			w.pod(build.Pod("loner").On(c.node).With(func(p *corev1.Pod) {
				p.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
					RequiredDuringSchedulingIgnoredDuringExecution: []corev1.PodAffinityTerm{{
						TopologyKey: c.topologyKey, LabelSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": c.app}},
					}},
				}}
			}))
			w.reviewNodes()
			assert.Equal(t, c.ends, w.framework.attempts[pod.UID].rejection != "")
		})
	}
}
