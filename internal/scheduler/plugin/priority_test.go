package plugin

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/daemongate/daemongate/test/build"
)

// urgentBehindHolds fills the node with holds and parks an urgent pod for it. Once open has run, half of the holds must have made way.
func urgentBehindHolds(t *testing.T, open func(w *world, cni *appsv1.DaemonSet, urgent *corev1.Pod)) {
	t.Helper()
	warming(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		low := w.submit(4, build.Pod("low").CPU("1").Select(corev1.LabelHostname, "new"))
		urgent := w.submit(1, build.Pod("urgent").CPU("2").Priority(100).HostPort(80).Select(corev1.LabelHostname, "new"))[0]
		w.wait(calm)
		require.Len(w, w.held(), 4)

		open(w, cni, urgent)
		w.wait(calm)
		assert.Equal(w, "new", w.nodeOf(urgent))
		for i, want := range []string{"new", "new", "", ""} {
			assert.Equal(w, want, w.nodeOf(low[i]))
		}
		assert.Contains(w, messageOf(w.newest(low[2])), "Insufficient cpu")
	})
}

func TestAPodThatMadeWayForAnUrgentOneDoesNotTakeTheRoomBack(t *testing.T) {
	urgentBehindHolds(t, func(w *world, cni *appsv1.DaemonSet, _ *corev1.Pod) {
		// The offer waits for the last pod to leave, and the first is back long before.
		w.pauseAt(`Unable to schedule pod.*low-3`, 100*time.Millisecond)
		w.agentIs(build.Ready, "new", cni)
	})
}

func TestHoldsMakeWayForAnUrgentPodThatIsInACycle(t *testing.T) {
	urgentBehindHolds(t, func(w *world, cni *appsv1.DaemonSet, urgent *corev1.Pod) {
		w.join(build.Node("other"), build.ProbeFailing, cni)
		w.wait(time.Second)
		w.submit(1, build.Pod("first").Select(corev1.LabelHostname, "other"))
		w.wait(calm)

		// The urgent pod's cycle begins after its node has opened, and the Board gets to that node in the midst of it.
		w.pauseAt(`Ended hold: released.*first-0`, 100*time.Millisecond)
		w.agentIs(build.Ready, "other", cni)
		w.wait(time.Millisecond)
		w.agentIs(build.Ready, "new", cni)
		w.wait(time.Millisecond)
		w.pauseAt(`no node hint.*urgent-0`, 200*time.Millisecond)
		w.scheduler.SchedulingQueue.Activate(klog.Background(), map[string]*corev1.Pod{urgent.Name: urgent})
	})
}

func TestAPodThatIsQueuedAgainOnceItIsBoundEvictsNothing(t *testing.T) {
	inWorld(t, setup{}, func(w *world) {
		other := build.Pod("other").CPU("2").Priority(0).On("node")
		w.create(build.Node("node"), other)
		w.wait(time.Second)
		late := w.newest(w.submit(1, build.Pod("urgent").CPU("2").Priority(100))[0])
		late.Spec.NodeName = ""
		w.scheduler.SchedulingQueue.Add(w.Context(), late)
		w.wait(time.Second)
		assert.True(w, w.isThere(other))
	})
}
