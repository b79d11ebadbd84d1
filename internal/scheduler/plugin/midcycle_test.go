package plugin

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/test/build"
)

// These are lines that the scheduler logs in the middle of a cycle. A story pauses there, and changes the cluster.
const (
	beforeOurPreFilter  = "pod resource claims"
	beforePreemption    = "Dry run the preemption"
	beforeOurPostFilter = "preemption is not helpful"
)

func TestABindJustAfterTheSnapshotWakesThePodThatNeedsIt(t *testing.T) {
	inEitherBuild(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.joinAndWait(build.Node("node"), build.Ready, cni)
		client := build.Pod("client").Near("db", corev1.LabelHostname)
		w.pauseAt(beforeOurPreFilter, time.Second)
		w.add(client)
		w.add(build.Pod("db").App("db").Scheduler(corev1.DefaultSchedulerName).On("node"))
		w.isBound("node", client)
	})
}

func TestKeptRoomThatEndsDuringACycleWakesItsPod(t *testing.T) {
	inEitherBuild(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.joinAndWait(build.Node("node"), build.ProbeFailing, cni)
		urgent := build.Pod("urgent").CPU("4").Priority(100).HostPort(80)
		w.add(urgent)
		w.wait(calm)
		pod := build.Pod("web").CPU("4").Annotate(needs.SkipAnnotation, "cni").Needs()
		w.pauseAt(beforeOurPostFilter, time.Second)
		w.add(pod)
		w.remove(urgent)
		w.isBound("node", pod)
	})
}

func TestNothingIsEvictedForAPodWhoseNodeOpensDuringItsCycle(t *testing.T) {
	for name, urgent := range urgentPods() {
		t.Run(name, func(t *testing.T) {
			inEitherBuild(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
				w.joinAndWait(build.Node("full"), build.Ready, cni)
				w.joinAndWait(build.Node("empty"), build.ProbeFailing, cni)
				victim := build.Pod("victim").CPU("4").On("full")
				w.add(victim)
				w.pauseAt(beforePreemption, time.Second)
				w.add(urgent.Needs(cni))
				w.agentIs(build.Ready, "empty", cni)
				w.isBound("empty", urgent)
				assert.True(w, w.isThere(victim))
			})
		})
	}
}

func TestAClaimForOnePodIsCheckedAgainBeforeTheBind(t *testing.T) {
	withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.joinAndWait(build.Node("remade"), build.Ready, cni)
		w.joinAndWait(build.Node("other"), build.Ready, cni)
		claim, volume := build.DiskForOnePod("data", diskDriver, "")
		first, second := build.Pod("first").Claim(claim.Name).Select(host, "remade"), build.Pod("second").Claim(claim.Name).Select(host, "other")
		w.add(volume, claim, build.CSINode("remade", diskDriver), build.CSINode("other", diskDriver), first)
		w.isBound("remade", first)

		// The cycle's snapshot lacks the first pod, with its node.
		w.remove(build.Node("remade"))
		w.pauseAt(beforeOurPreFilter, 3*time.Second)
		w.add(second, build.Node("remade"))
		w.waitsFor("ReadWriteOncePod", second)
		w.remove(first)
		w.isBound("other", second)
	})
}

func TestAPodIsPlacedAgainIfOneThatItCountsLeavesWhileItWaitsForAnotherScheduler(t *testing.T) {
	withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.joinAndWait(build.Node("node"), build.Ready, cni)
		database, web := foreign("database").App("database").On("node"), build.Pod("web").CPU("3").Near("database", host)
		w.add(database, foreign("rival").CPU("3"), web)
		w.remove(database)
		w.waitsFor("affinity rules", web)
	})
}
