package plugin

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/test/build"
)

// Waiting bends no rule that the stock scheduler keeps.

func TestAHostPortThatAnotherSchedulerTakesMeanwhileIsNotTakenTwice(t *testing.T) {
	withCNI(t, setup{args: cniArgs, stock: true}, func(w *world, cni *appsv1.DaemonSet) {
		w.joinAndWait(build.Node("new"), build.ProbeFailing, cni)
		pod := build.Pod("ingress").HostPort(80).Needs(cni)
		w.add(pod)
		w.waits("agent cni is warming", pod)
		rival := build.Pod("rival").HostPort(80).Scheduler(corev1.DefaultSchedulerName)
		w.add(rival)
		w.isBound("new", rival)

		w.agentIs(build.Ready, "new", cni)
		w.waitsFor("didn't have free ports", pod)
		w.remove(rival)
		w.isBound("new", pod)
	})
}

// raceForPort puts two pods with one host port on the node, and removes the loser at once.
func (w *world) raceForPort(port int32, node string) (winner build.PodBuilder) {
	w.Helper()
	winner, loser := build.Pod("winner").HostPort(port).On(node), build.Pod("loser").HostPort(port).On(node)
	w.add(winner, loser)
	w.remove(loser)
	return winner
}

func TestAHostPortStaysTakenWhenTheLoserOfARaceForItLeaves(t *testing.T) {
	for name, c := range map[string]struct {
		args        string
		warmingNode bool
	}{
		"every node is ready": {},
		"a node is warming":   {warmingNode: true},
		"audit mode":          {args: "mode: Audit\n"},
	} {
		t.Run(name, func(t *testing.T) {
			withCNI(t, setup{args: c.args + cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
				w.joinAndWait(build.Node("node"), build.Ready, cni)
				if c.warmingNode {
					w.joinAndWait(build.Node("warming"), build.ProbeFailing, cni)
				}
				winner := w.raceForPort(80, "node")

				pod := build.Pod("ingress").HostPort(80).Select(host, "node").Needs(cni)
				other := build.Pod("other-port").HostPort(443).Select(host, "node").Needs(cni)
				w.add(pod, other)
				w.waitsFor("didn't have free ports", pod)
				w.isBound("node", other)
				w.remove(winner)
				w.isBound("node", pod)
			})
		})
	}
}

func TestAnUrgentPodPreemptsForAHostPortThatWasRacedFor(t *testing.T) {
	withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.joinAndWait(build.Node("node"), build.Ready, cni)
		winner := w.raceForPort(80, "node")

		urgent := build.Pod("urgent").HostPort(80).Priority(100).Needs(cni)
		w.add(urgent)
		w.isBound("node", urgent)
		assert.False(w, w.isThere(winner), "the port's holder must have been evicted")
	})
}

func TestNoPodFollowsAHeldOneIntoItsZone(t *testing.T) {
	for _, profile := range []string{"daemongate", "second"} {
		t.Run("the follower is of profile "+profile, func(t *testing.T) {
			withCNI(t, setup{args: cniArgs, profiles: map[string]string{"second": cniArgs}}, func(w *world, cni *appsv1.DaemonSet) {
				w.joinAndWait(build.Node("small-a").Zone("a").CPU("1"), build.Ready, cni)
				w.joinAndWait(build.Node("warming-a").Zone("a"), build.ProbeFailing, cni)
				db := build.Pod("db").App("db").CPU("2").Needs(cni)
				w.add(db)
				w.holds(1)
				client := build.Pod("client").Scheduler(profile).Near("db", zone).Needs(cni)
				w.add(client)
				w.waits("didn't match pod affinity rules", client)

				w.joinAndWait(build.Node("b").Zone("b"), build.Ready, cni)
				w.isBound("b", db, client)
			})
		})
	}
}

func TestAPodThatShunsAHeldOneEndsThatHold(t *testing.T) {
	for _, scheduler := range []string{"daemongate", corev1.DefaultSchedulerName} {
		t.Run(scheduler, func(t *testing.T) {
			withCNI(t, setup{args: cniArgs, stock: true}, func(w *world, cni *appsv1.DaemonSet) {
				w.joinAndWait(build.Node("small").Zone("a").CPU("1"), build.Ready, cni)
				w.joinAndWait(build.Node("warming").Zone("a"), build.ProbeFailing, cni)
				web := build.Pod("web").App("web").CPU("2").Needs(cni)
				w.add(web)
				w.holds(1)
				loner := build.Pod("loner").Scheduler(scheduler).Select(host, "small").Shun("web", zone)
				w.add(loner)
				w.isBound("small", loner)

				w.agentIs(build.Ready, "warming", cni)
				w.waitsFor("didn't satisfy existing pods anti-affinity rules", web)
				w.remove(loner)
				w.isBound("warming", web)
			})
		})
	}
}

func TestAClaimForOnePodStaysTakenWhenItsNodeIsMadeAgain(t *testing.T) {
	withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.joinAndWait(build.Node("remade"), build.Ready, cni)
		w.joinAndWait(build.Node("other"), build.Ready, cni)
		claim, volume := build.DiskForOnePod("data", diskDriver, "")
		first := build.Pod("first").Claim(claim.Name).Select(host, "remade").Needs(cni)
		w.add(volume, claim, build.CSINode("remade", diskDriver), build.CSINode("other", diskDriver), first)
		w.isBound("remade", first)

		// No cycle runs while the node is gone.
		w.remove(build.Node("remade"))
		w.add(build.Node("remade"))
		w.wait(time.Second)
		second := build.Pod("second").Claim(claim.Name).Select(host, "other").Needs(cni)
		w.add(second)
		w.waitsFor("ReadWriteOncePod", second)

		w.remove(first)
		w.isBound("other", second)
	})
}

func TestAWaitingPodIsJudgedOnItsClaimAsItIsNow(t *testing.T) {
	deleteClaim := func(w *world) { w.remove(build.Claim("data", nil)) }
	for name, c := range map[string]struct {
		change  func(*world)
		message string
	}{
		"deleted": {deleteClaim, `persistentvolumeclaim "data" not found`},
		"made again in another zone": {func(w *world) {
			deleteClaim(w)
			claim, volume := build.DiskForOnePod("data", diskDriver, "b")
			w.add(volume, claim)
		}, "didn't match PersistentVolume's node affinity"},
		"taken by another pod": {func(w *world) {
			rival := build.Pod("rival").Claim("data").Scheduler(corev1.DefaultSchedulerName)
			w.add(rival)
			w.isBound("new", rival)
		}, "ReadWriteOncePod"},
	} {
		t.Run(name, func(t *testing.T) {
			withCNI(t, setup{args: cniArgs, stock: true}, func(w *world, cni *appsv1.DaemonSet) {
				w.joinAndWait(build.Node("new").Zone("a"), build.ProbeFailing, cni)
				claim, volume := build.DiskForOnePod("data", diskDriver, "a")
				db := build.Pod("db").Claim("data").Needs(cni)
				w.add(volume, claim, build.CSINode("new", diskDriver), db)
				w.waits("agent cni is warming", db)

				c.change(w)
				w.open("new", cni)
				w.waitsFor(c.message, db)
			})
		})
	}
}

func TestAPodIsNotBoundAheadOfOneThatItsAffinityCounts(t *testing.T) {
	for name, fails := range map[string]bool{"which is bound": false, "whose agent fails": true} {
		t.Run(name, func(t *testing.T) {
			withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
				w.joinAndWait(build.Node("a").Zone("x"), build.Ready, cni)
				w.joinAndWait(build.Node("b").Zone("x"), build.Ready, cni)
				// The database waits in PreBind, since another scheduler may give its room to the rival.
				rival := build.Pod("rival").Scheduler(corev1.DefaultSchedulerName).CPU("3").Select(host, "a")
				database, web := build.Pod("database").App("database").CPU("3").Select(host, "a"), build.Pod("web").Near("database", zone).Select(host, "b")
				for _, pod := range []build.PodBuilder{rival, database, web} {
					w.create(pod)
					w.wait(100 * time.Millisecond)
				}
				assert.Empty(w, w.nodeOf(database.Pod)+w.nodeOf(web.Pod))
				if fails {
					w.agentIs(build.ProbeFailing, "a", cni)
					w.wait(calm)
					assert.Empty(w, w.nodeOf(database.Pod)+w.nodeOf(web.Pod))
					w.agentIs(build.Ready, "a", cni)
				}
				w.isBound("a", database)
				w.isBound("b", web)
			})
		})
	}
}

func TestAPodThatGrowsWhileItIsPlacedIsJudgedAgain(t *testing.T) {
	withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.joinAndWait(build.Node("a"), build.Ready, cni)
		w.pauseAt(firstCycle, time.Second)
		web := build.Pod("web").CPU("1")
		w.create(web)
		w.wait(100 * time.Millisecond)
		w.changePod(web, func(pod *corev1.Pod) { build.PodBuilder{Pod: pod}.CPU("8").Generation++ })
		w.waits("Insufficient cpu", web)
	})
}
