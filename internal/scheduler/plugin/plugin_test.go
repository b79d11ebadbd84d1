package plugin

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/workload"
)

const (
	cniArgs      = "\nagents:\n  - {name: cni, daemonSets: [{namespace: kube-system, name: cni}]}"
	failOpenArgs = "\nagents:\n  - {name: cni, daemonSets: [{namespace: kube-system, name: cni}], failOpenAfter: 10s}"
	gangLabel    = "scheduling.x-k8s.io/pod-group"
)

func agent(name string) *appsv1.DaemonSet { return build.Agent("kube-system/" + name).DaemonSet() }

// warming starts with one node, named new, whose CNI is not ready.
func warming(t *testing.T, s setup, story func(w *world, cni *appsv1.DaemonSet)) {
	t.Helper()
	inWorld(t, s, func(w *world) {
		cni := agent("cni")
		w.create(cni)
		w.join(build.Node("new").Zone("a"), build.ProbeFailing, cni)
		w.wait(2 * time.Second)
		story(w, cni)
	})
}

func TestAFailureThatTheTrackerHasYetToHearOfStopsOnlyThePodsThatNeedTheAgent(t *testing.T) {
	disk := agent("disk")
	for name, fail := range map[string]func(*world){
		"not ready":   func(w *world) { w.agentIs(build.CrashLoopBackOff, "node", disk) },
		"deleted":     func(w *world) { require.NoError(w, w.api.remove(build.DaemonPod(disk, "node").Pod)) },
		"driver gone": func(w *world) { edit(w, build.CSINode("node"), func(n *storagev1.CSINode) { n.Spec.Drivers = nil }) },
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, setup{args: workload.Agents}, func(w *world) {
				w.create(agent("cni"), agent("mesh"), disk, build.CSINode("node", workload.Driver))
				w.join(build.Node("node"), build.Ready, agent("cni"), agent("mesh"), disk)
				w.wait(time.Second)
				for _, h := range w.pluginHandlers {
					h.stall(time.Minute)
				}
				fail(w)
				w.wait(time.Second)

				user, other := w.submit(1, build.Pod("user").InlineCSI(workload.Driver))[0], w.submit(1, build.Pod("other"))[0]
				assert.Equal(w, "node", w.nodeOf(other))
				assert.Empty(w, w.nodeOf(user))
				assert.Contains(w, messageOf(w.newest(user)), "agent disk")
			})
		})
	}
}

func TestAPodThatPreBindRefusesIsBoundOnceTheAgentIsBack(t *testing.T) {
	warming(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.agentIs(build.Ready, "new", cni)
		w.wait(time.Second)
		for _, h := range w.pluginHandlers {
			h.stall(5 * time.Second)
		}
		w.agentIs(build.CrashLoopBackOff, "new", cni)
		w.wait(time.Second)
		pod := w.submit(1, build.Pod("web"))[0]
		require.Contains(w, messageOf(w.newest(pod)), "agent cni")
		w.wait(calm)
		require.Empty(w, w.nodeOf(pod))

		w.agentIs(build.Ready, "new", cni)
		w.wait(time.Second)
		assert.Equal(w, "new", w.nodeOf(pod))
	})
}

func TestAHoldIsNotReleasedOnAReadyThatIsOutOfDate(t *testing.T) {
	warming(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.submit(1, build.Pod("web"))
		for _, h := range w.pluginHandlers {
			h.slowDown(time.Second)
		}
		w.agentIs(build.Ready, "new", cni)
		w.agentIs(build.ProbeFailing, "new", cni)
		w.wait(10 * time.Second)
		assert.Len(w, w.held(), 1)
		assert.Empty(w, w.logged("Ended hold"))
	})
}

func TestANodeIsClosedUntilTheTrackerHasSeenItLoseATaint(t *testing.T) {
	inWorld(t, setup{args: cniArgs}, func(w *world) {
		node := build.Node("node").Taint("dedicated", corev1.TaintEffectNoSchedule)
		w.create(build.Agent("kube-system/cni").TolerateNone().DaemonSet(), node)
		w.wait(time.Second)
		for _, h := range w.pluginHandlers {
			h.stall(time.Minute)
		}
		edit(w, node.Node, func(n *corev1.Node) { n.Spec.Taints = nil })
		w.wait(time.Second)
		assert.Empty(w, w.nodeOf(w.submit(1, build.Pod("web"))[0]), "the agent should run there now")
	})
}

func TestTheQueueKeepsNoEventsForAHoldAndLosesNoPodWhenItEnds(t *testing.T) {
	warming(t, setup{args: "holdTimeout: 2s" + cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		pods := w.submit(100, build.Pod("web").CPU("10m"))
		require.Len(w, w.held(), len(pods))
		// The queue keeps events from the oldest pod in flight on, and discards a pod that it takes while that is still in flight.
		assert.Empty(w, w.scheduler.SchedulingQueue.InFlightPods())
		w.wait(time.Minute)
		require.Len(w, w.logged("Ended hold: timeout"), len(pods))

		w.agentIs(build.Ready, "new", cni)
		w.wait(time.Millisecond)
		for _, pod := range pods {
			assert.Equal(w, "new", w.nodeOf(pod))
		}
	})
}

func TestAPlaceholderOfNegativePriorityCostsOtherPodsNothing(t *testing.T) {
	var cycles [2]int64
	for i, priority := range []int32{0, -10} {
		warming(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
			w.join(build.Node("full"), build.Ready, cni)
			w.create(build.Pod("large").CPU("3900m").On("full"), build.Pod("placeholder").Priority(priority).On("full"))
			w.wait(2 * time.Second)
			w.submit(4, build.Pod("web").CPU("1"))
			require.Len(w, w.held(), 4)
			cycles[i] = w.cycles()
		})
	}
	assert.Equal(t, cycles[0], cycles[1])
}

func TestPodsThatAreNotHeldAreTriedAtOnce(t *testing.T) {
	for name, pod := range map[string]build.PodBuilder{
		"host port":     build.Pod("web").HostPort(80),
		"claim":         build.Pod("web").Claim("data"),
		"spread":        build.Pod("web").App("web").Spread(corev1.LabelTopologyZone),
		"affinity":      build.Pod("web").App("web").Near("web", corev1.LabelHostname),
		"anti-affinity": build.Pod("web").App("web").Shun("web", corev1.LabelHostname),
		"gang":          build.Pod("web").Label(gangLabel, "job"),
	} {
		t.Run(name, func(t *testing.T) {
			warming(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
				claim, volume := build.Disk("data", "other.example.com", "a")
				w.create(volume, claim, build.CSINode("new", "other.example.com"))
				w.wait(time.Second)
				pod := w.submit(1, pod)[0]
				assert.Empty(w, w.held())
				assert.Contains(w, messageOf(w.newest(pod)), "agent cni is warming")

				w.agentIs(build.Ready, "new", cni)
				w.wait(time.Millisecond)
				assert.Equal(w, "new", w.nodeOf(pod))
				assert.EqualValues(w, 2, w.cycles())
			})
		})
	}
}

func TestOnlyAsManyPodsGetATurnAsSeemToFitAndTheUrgentOnesFirst(t *testing.T) {
	warming(t, setup{args: "holdTimeout: 0s" + cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.submit(20, build.Pod("web").CPU("1"))
		urgent := w.submit(2, build.Pod("urgent").CPU("1").Priority(100))
		before := w.cycles()
		w.agentIs(build.Ready, "new", cni)
		w.wait(100 * time.Millisecond)
		assert.Equal(w, before+4, w.cycles())
		assert.Equal(w, []string{"new", "new"}, []string{w.nodeOf(urgent[0]), w.nodeOf(urgent[1])})
	})
}

func TestPodsThatCannotUseANodeAreNotWokenByIt(t *testing.T) {
	warming(t, setup{args: "holdTimeout: 0s" + cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.submit(10, build.Pod("web").Select(corev1.LabelHostname, "other"))
		before := w.cycles()
		w.agentIs(build.Ready, "new", cni)
		w.wait(time.Minute)
		assert.Equal(w, before, w.cycles())
	})
}

func TestAHoldEndsWhenAnotherSchedulerBindsAPodThatShunsIt(t *testing.T) {
	for name, c := range map[string]struct{ app, topologyKey, node, want string }{
		"on the node":       {"web", corev1.LabelHostname, "new", ""},
		"in the zone":       {"web", corev1.LabelTopologyZone, "neighbour", ""},
		"on another node":   {"web", corev1.LabelHostname, "neighbour", "new"},
		"shuns another app": {"db", corev1.LabelHostname, "new", "new"},
		"no such topology":  {"web", "rack", "new", "new"},
	} {
		t.Run(name, func(t *testing.T) {
			warming(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
				w.create(build.Node("neighbour").Zone("a"))
				pod := w.submit(1, build.Pod("web").App("web").Select(corev1.LabelHostname, "new"))[0]
				require.Len(w, w.held(), 1)

				w.submit(1, build.Pod("loner").On(c.node).Shun(c.app, c.topologyKey))
				w.agentIs(build.Ready, "new", cni)
				w.wait(time.Minute)
				assert.Equal(w, c.want, w.nodeOf(pod))
			})
		})
	}
}

func TestHeldPodsLeaveRoomForTheAgentsThatTheyWaitFor(t *testing.T) {
	late := "\n  - {name: late, optional: true, daemonSets: [{namespace: kube-system, name: late}]}"
	warming(t, setup{args: cniArgs + late}, func(w *world, _ *appsv1.DaemonSet) {
		w.create(build.Agent("default/cache").CPU("1").DaemonSet())
		w.wait(time.Second)
		w.submit(4, build.Pod("web").CPU("1").Annotate("daemongate.io/requires", "default/cache"))
		assert.Len(w, w.held(), 3)

		w.create(build.Agent("kube-system/late").CPU("2").DaemonSet())
		w.wait(calm)
		assert.Len(w, w.held(), 1)
	})
}

func TestANodeThatFailsOpenTakesAPodOnlyWhenNoReadyNodeFits(t *testing.T) {
	for name, c := range map[string]struct {
		holdTimeout string
		pod         build.PodBuilder
	}{"held": {"2m", build.Pod("web").Needs()}, "parked": {"0s", build.Pod("web").Needs()}, "gang": {"2m", build.Pod("web").Needs().Label(gangLabel, "job")}} {
		t.Run(name, func(t *testing.T) {
			warming(t, setup{args: "holdTimeout: " + c.holdTimeout + failOpenArgs}, func(w *world, cni *appsv1.DaemonSet) {
				first := w.submit(1, c.pod)[0]
				w.wait(7 * time.Second)
				require.Empty(w, w.nodeOf(first))
				w.wait(3 * time.Second)
				assert.Equal(w, "new", w.nodeOf(first))

				w.join(build.Node("ready").CPU("100m"), build.Ready, cni)
				w.wait(time.Second)
				c.pod.Name = "second"
				assert.Equal(w, "ready", w.nodeOf(w.submit(1, c.pod)[0]))
			})
		})
	}
}

// incompleteGang keeps every pod in Permit, as Coscheduling does until the last member comes.
type incompleteGang struct{}

func (incompleteGang) Name() string { return "IncompleteGang" }

func (incompleteGang) Permit(context.Context, fwk.CycleState, *corev1.Pod, string) (*fwk.Status, time.Duration) {
	return fwk.NewStatus(fwk.Wait), 10 * time.Minute
}

func TestAGangMemberIsRejectedInAnotherPluginsPermitWhenItsNodeCloses(t *testing.T) {
	gang := frameworkruntime.Registry{incompleteGang{}.Name(): func(context.Context, runtime.Object, fwk.Handle) (fwk.Plugin, error) {
		return incompleteGang{}, nil
	}}
	warming(t, setup{args: cniArgs, others: gang}, func(w *world, cni *appsv1.DaemonSet) {
		pod := w.submit(1, build.Pod("member").Label(gangLabel, "job"))[0]
		w.agentIs(build.Ready, "new", cni)
		w.wait(time.Minute)
		require.Len(w, w.held(), 1)

		w.agentIs(build.ProbeFailing, "new", cni)
		w.wait(calm)
		assert.Empty(w, w.held())
		assert.Contains(w, messageOf(w.newest(pod)), "agent cni")
	})
}

// noQuota rejects every pod in PreFilter and has no Filter, like CapacityScheduling.
type noQuota struct{}

func (noQuota) Name() string { return "NoQuota" }

func (noQuota) PreFilterExtensions() fwk.PreFilterExtensions { return nil }

func (noQuota) PreFilter(context.Context, fwk.CycleState, *corev1.Pod, []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	return nil, fwk.NewStatus(fwk.Unschedulable, "no quota")
}

func TestAPodThatAnotherPluginRejectsInPreFilterDoesNotGoRoundInCircles(t *testing.T) {
	quota := frameworkruntime.Registry{noQuota{}.Name(): func(context.Context, runtime.Object, fwk.Handle) (fwk.Plugin, error) { return noQuota{}, nil }}
	warming(t, setup{args: cniArgs, others: quota}, func(w *world, _ *appsv1.DaemonSet) {
		w.submit(1, build.Pod("web").Annotate("daemongate.io/skip", "cni").Annotate("daemongate.io/requires", "default/cache"))
		cache := build.Agent("default/cache").DaemonSet()
		w.create(cache, build.DaemonPod(cache, "new").Status(build.Ready, time.Now()))
		w.wait(calm)
		before := w.cycles()
		w.wait(time.Minute)
		assert.Equal(w, before, w.cycles())
	})
}

func TestAHoldEndsWhenItsNodeLosesALabelButNotWhenItGainsOne(t *testing.T) {
	warming(t, setup{args: cniArgs}, func(w *world, _ *appsv1.DaemonSet) {
		w.submit(1, build.Pod("web"))
		edit(w, build.Node("new").Node, func(n *corev1.Node) { n.Labels["pool"] = "web" })
		w.wait(calm)
		assert.Empty(w, w.logged("Ended hold"))

		edit(w, build.Node("new").Node, func(n *corev1.Node) { delete(n.Labels, corev1.LabelTopologyZone) })
		w.wait(calm)
		// A cycle whose snapshot still has the label may hold the pod once more.
		assert.NotEmpty(w, w.logged("Ended hold: no_room"))
	})
}

func TestAnUrgentPodWhoseHoldHasJustEndedGetsTheRoomBeforeOtherHolds(t *testing.T) {
	warming(t, setup{args: "holdTimeout: 10s" + cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		urgent := w.submit(1, build.Pod("urgent").CPU("4").Priority(100))[0]
		w.wait(5 * time.Second)
		w.join(build.Node("second"), build.ProbeFailing, cni)
		w.wait(time.Second)
		w.submit(4, build.Pod("web").CPU("1"))
		require.Len(w, w.held(), 5)
		w.wait(3900 * time.Millisecond)
		// So the urgent pod waits a whole second for its message.
		w.boardsPodHandler().stall(2 * time.Second)
		w.wait(200 * time.Millisecond)
		require.Len(w, w.logged("Ended hold: timeout"), 1)

		w.agentIs(build.Ready, "second", cni)
		w.wait(calm)
		assert.Equal(w, "second", w.nodeOf(urgent))
		assert.Empty(w, w.logged("Ended hold: released"))
	})
}

func TestPodsAreSignedByTheirNeeds(t *testing.T) {
	warming(t, setup{args: cniArgs}, func(w *world, _ *appsv1.DaemonSet) {
		sign := func(pod build.PodBuilder) []fwk.SignFragment {
			fragments, status := w.plugin.SignPod(w.Context(), pod.Pod)
			require.Nil(w, status)
			return fragments
		}
		assert.Equal(w, sign(build.Pod("a")), sign(build.Pod("b")))
		assert.NotEqual(w, sign(build.Pod("a")), sign(build.Pod("a").Annotate("daemongate.io/skip", "cni")))
	})
}

func TestAPluginThatIsEnabledInPartFailsClosed(t *testing.T) {
	p, pod, state := &Plugin{}, build.Pod("web").Pod, framework.NewCycleState()
	permit, _ := p.Permit(t.Context(), state, pod, "new")
	for _, status := range []*fwk.Status{p.Filter(t.Context(), state, pod, framework.NewNodeInfo()), permit, p.PreBind(t.Context(), state, pod, "new")} {
		assert.Equal(t, notEnabled, status.Message())
		assert.True(t, status.IsRejected())
	}
}

func TestPreFilterWaitsForThePluginsOwnHandlers(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, status := (&Plugin{synced: make(chan struct{})}).PreFilter(ctx, framework.NewCycleState(), build.Pod("web").Pod, nil)
	assert.ErrorIs(t, status.AsError(), context.Canceled)
}

func TestABindWakesThePodsThatWaitForItInEitherQueue(t *testing.T) {
	for _, unattached := range []bool{false, true} {
		warming(t, setup{args: cniArgs, unattached: unattached}, func(w *world, cni *appsv1.DaemonSet) {
			w.agentIs(build.Ready, "new", cni)
			client := w.submit(1, build.Pod("client").Near("db", corev1.LabelTopologyZone))[0]
			w.wait(calm)
			w.submit(1, build.Pod("other"))
			require.Empty(w, w.nodeOf(client))

			w.submit(1, build.Pod("db").App("db"))
			assert.Equal(w, "new", w.nodeOf(client))
		})
	}
}
