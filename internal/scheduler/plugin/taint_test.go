package plugin

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	"github.com/daemongate/daemongate/test/build"
)

// These stories hold the plugin to what the stock scheduler does behind a start-up taint.

const (
	meshArgs = cniArgs + "\n  - {name: mesh, daemonSets: [{namespace: kube-system, name: mesh}], pods: {selector: {matchLabels: {mesh: \"on\"}}}}"
	// firstCycle lets several changes come before the scheduler acts on the first.
	firstCycle        = "Attempting to schedule pod"
	gpuDriver, gpu    = "gpu.example.com", "example.com/gpu"
	second, noPlugins = "second", "no-plugin"
)

func softly(pod *corev1.Pod) {
	pod.Spec.TopologySpreadConstraints[0].WhenUnsatisfiable = corev1.ScheduleAnyway
}

func honouringTaints(pod *corev1.Pod) {
	pod.Spec.TopologySpreadConstraints[0].NodeTaintsPolicy = new(corev1.NodeInclusionPolicyHonor)
}

func (w *world) countBound(pods []build.PodBuilder) int { return len(pods) - w.countOn("", pods) }

// inEitherBuild also tells the story with the plugin alone, as other people's builds have it.
func inEitherBuild(t *testing.T, s setup, story func(w *world, cni *appsv1.DaemonSet)) {
	t.Helper()
	for name, unattached := range map[string]bool{"our command": false, "the plugin alone": true} {
		s.unattached = unattached
		t.Run(name, func(t *testing.T) { withCNI(t, s, story) })
	}
}

func TestReplicasSpreadOverNodesThatOpenTogether(t *testing.T) {
	inEitherBuild(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		var pods []build.PodBuilder
		for i := range 15 {
			app := fmt.Sprint("app-", i)
			pods = append(pods, w.replicas(6, build.Pod(app).App(app).CPU("10m").Spread(host).With(softly))...)
		}
		nodes := []string{"a", "b", "c", "d", "e", "f"}
		for _, node := range nodes {
			w.joinAndWait(build.Node(node), build.ProbeFailing, cni)
		}
		w.wait(calm)
		w.pauseAt(firstCycle, time.Millisecond)
		for _, node := range nodes {
			w.agentIs(build.Ready, node, cni)
		}
		w.wait(calm)
		for _, node := range nodes {
			assert.Equal(w, 15, w.countOn(node, pods), node)
		}
	})
}

func TestHeldReplicasArePlacedAgainWhenAnotherNodeJoins(t *testing.T) {
	withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.joinAndWait(build.Node("first"), build.ProbeFailing, cni)
		pods := w.replicas(6, build.Pod("web").CPU("500m"))
		w.holds(6)
		w.joinAndWait(build.Node("second"), build.ProbeFailing, cni)
		w.wait(calm)
		w.holds(6)
		w.agentIs(build.Ready, "first", cni)
		w.agentIs(build.Ready, "second", cni)
		w.wait(calm)
		assert.Equal(w, 6, w.countBound(pods))
		w.holdsEnded("rebalanced", 6)
		assert.Len(w, w.logged(`"Held pod" "pod"=`), 12)
		assert.Len(w, slices.DeleteFunc(w.logged(`"Held pod"`), func(line string) bool { return !strings.Contains(line, `"node"="second"`) }), 3)
	})
}

func TestDeploymentsThatFillNodesAsTheyJoinAreSpreadOnceAllAreHeld(t *testing.T) {
	for _, apart := range []time.Duration{150 * time.Millisecond, 5 * time.Second} {
		t.Run(apart.String(), func(t *testing.T) {
			withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
				workloads := map[string][]build.PodBuilder{}
				for _, app := range []string{"web", "api", "search", "mail"} {
					template := build.Pod(app).App(app).CPU("500m")
					owner := template.ReplicaSet(4)
					owner.UID = types.UID(app)
					w.add(owner)
					template.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))}
					workloads[app] = w.replicas(4, template)
				}
				nodes := []string{"a", "b", "c", "d"}
				for _, node := range nodes {
					w.join(build.Node(node).CPU("2200m"), build.ProbeFailing, cni)
					w.wait(apart)
				}
				w.wait(calm)
				w.holds(16)
				for _, node := range nodes {
					w.agentIs(build.Ready, node, cni)
				}
				w.wait(calm)
				for app, pods := range workloads {
					for _, node := range nodes {
						assert.Equal(w, 1, w.countOn(node, pods), "%s on %s", app, node)
					}
				}
			})
		})
	}
}

func TestPodsThatDifferOnlyInTheirIndexAreReplicas(t *testing.T) {
	withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.joinAndWait(build.Node("first"), build.ProbeFailing, cni)
		for _, index := range []string{"0", "1", "2", "3"} {
			w.add(build.Pod("worker-"+index).App("worker").Label(batchv1.JobCompletionIndexAnnotation, index).
				Label(appsv1.PodIndexLabel, index).Label(appsv1.StatefulSetPodNameLabel, "worker-"+index))
		}
		w.holds(4)
		w.joinAndWait(build.Node("second"), build.ProbeFailing, cni)
		w.holdsEnded("rebalanced", 4)
	})
}

func TestAPodThatOnlyItsOwnIndexKeepsOutHoldsNoReplicaBack(t *testing.T) {
	withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.joinAndWait(build.Node("node"), build.ProbeFailing, cni)
		w.add(build.Pod("rival").Shun("rival", host).On("node").With(func(pod *corev1.Pod) {
			pod.Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0].LabelSelector.MatchLabels = map[string]string{appsv1.PodIndexLabel: "0"}
		}))
		second := build.Pod("db-1").Label(appsv1.PodIndexLabel, "1")
		w.add(build.Pod("db-0").Label(appsv1.PodIndexLabel, "0"), second)
		w.wait(calm)
		w.agentIs(build.Ready, "node", cni)
		w.isBound("node", second)
	})
}

func TestReplicasThatHaveANodeEachStayHeldWhileFurtherNodesJoin(t *testing.T) {
	withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		for i := range 6 {
			w.joinAndWait(build.Node(fmt.Sprint("node-", i)), build.ProbeFailing, cni)
			w.wait(2 * time.Second)
			w.create(build.Pod(fmt.Sprint("web-", i)).CPU("3"))
			w.holds(i + 1)
		}
		assert.Len(w, w.logged(`"Held pod" "pod"=`), 6)
	})
}

func TestHeldBatchPodsDoNotCrowdUrgentReplicasOntoOneNode(t *testing.T) {
	// With minReady all nodes open at one instant. One that opened first would get every replica, behind a taint too.
	withCNI(t, setup{args: strings.Replace(cniArgs, "}]}", "}], minReady: 1s}", 1)}, func(w *world, cni *appsv1.DaemonSet) {
		nodes := []string{"a", "b", "c", "d"}
		for _, node := range nodes {
			w.joinAndWait(build.Node(node), build.ProbeFailing, cni)
		}
		w.replicas(3, build.Pod("batch").CPU("4").Priority(0))
		w.holds(3)
		urgent := w.replicas(4, build.Pod("urgent").CPU("1").Priority(100))
		w.wait(calm)
		for _, node := range nodes {
			w.agentIs(build.Ready, node, cni)
		}
		w.wait(calm)
		for _, node := range nodes {
			assert.Equal(w, 1, w.countOn(node, urgent), node)
		}
	})
}

func TestHeldBatchPodsMakeWayForUrgentReplicasThatHaveClaims(t *testing.T) {
	withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.joinAndWait(build.Node("node"), build.ProbeFailing, cni)
		w.replicas(2, build.Pod("batch").CPU("1").Priority(0))
		w.holds(2)
		claim, volume := build.BoundClaim("data-db-0", corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{}})
		claim.Status.Phase = corev1.ClaimBound
		w.add(volume, claim, build.Pod("db-0").Priority(100).Claim(claim.Name).With(func(pod *corev1.Pod) {
			pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "StatefulSet", Name: "db", UID: "db", Controller: new(true)}}
		}))
		w.holdsEnded("rebalanced", 2)
	})
}

func TestNoPodTakesWhatAnUrgentOneWaitsForBesidesCPU(t *testing.T) {
	const gpu = "example.com/gpu"
	never := func(pod *corev1.Pod) { pod.Spec.PreemptionPolicy = new(corev1.PreemptNever) }
	for name, pods := range map[string]struct{ urgent, batch build.PodBuilder }{
		"a GPU":                      {build.Pod("urgent").Extended(gpu), build.Pod("batch").Extended(gpu)},
		"a host port":                {build.Pod("urgent").HostPort(80), build.Pod("batch").HostPort(80)},
		"its own anti-affinity":      {build.Pod("urgent").Shun("batch", host).App("urgent"), build.Pod("batch").App("batch")},
		"the other's anti-affinity":  {build.Pod("urgent").App("urgent"), build.Pod("batch").Shun("urgent", host).App("batch")},
		"room that it would preempt": {build.Pod("urgent").CPU("4"), build.Pod("batch").CPU("1").With(never)},
	} {
		t.Run(name, func(t *testing.T) {
			// A held pod has all that it asks for already.
			withCNI(t, setup{args: "holdTimeout: 0s" + meshArgs}, func(w *world, cni *appsv1.DaemonSet) {
				mesh := agent("mesh")
				w.add(mesh)
				w.joinAndWait(build.Node("node").With(func(n *corev1.Node) { n.Status.Allocatable[gpu] = resource.MustParse("1") }), build.ProbeFailing, cni, mesh)
				w.add(build.Pod("placeholder").CPU("1").Priority(-10).On("node"))
				w.add(pods.urgent.Priority(100).Label("mesh", "on").Needs(cni, mesh), pods.batch.Priority(0).Needs(cni))
				w.wait(5 * time.Second)
				w.agentIs(build.Ready, "node", cni)
				w.wait(calm)
				assert.Empty(w, w.nodeOf(pods.batch.Pod))
				w.agentIs(build.Ready, "node", mesh)
				w.isBound("node", pods.urgent)
				assert.True(w, w.isThere(pods.batch))
			})
		})
	}
}

func TestASpreadThatHonoursTaintsLeavesOutAClosedNode(t *testing.T) {
	inEitherBuild(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		for _, node := range []string{"a", "b", "c", "d", "e"} {
			w.joinAndWait(build.Node(node), build.Ready, cni)
		}
		w.joinAndWait(build.Node("stuck"), build.CrashLoopBackOff, cni)
		honouring := w.replicas(30, build.Pod("honours").App("honours").Spread(host).With(honouringTaints))
		ignoring := w.replicas(30, build.Pod("ignores").App("ignores").Spread(host))
		w.wait(calm)
		assert.Equal(w, []int{30, 5}, []int{w.countBound(honouring), w.countBound(ignoring)})
	})
}

func TestNoPodIsBoundOnlyToBeEvicted(t *testing.T) {
	for name, c := range map[string]struct {
		setup
		onNode   []runtime.Object
		urgent   build.PodBuilder
		replicas int
	}{
		"the urgent pod must preempt a placeholder": {
			setup{}, []runtime.Object{build.Pod("placeholder").Scheduler("other").CPU("1").Priority(-10).On("new")}, build.Pod("urgent").CPU("4"), 1,
		},
		"it asks for a device through DRA": {
			setup{}, []runtime.Object{build.DeviceClass(gpuDriver, gpu), build.Devices(gpuDriver, "new", 4)}, build.Pod("urgent").CPU("1").Extended(gpu), 4,
		},
		"it has another profile":  {setup{profiles: map[string]string{second: cniArgs}}, nil, build.Pod("urgent").CPU("4").HostPort(80).Scheduler(second), 1},
		"it needs a slower agent": {setup{}, nil, build.Pod("urgent").CPU("4").HostPort(80).Label("mesh", "on"), 1},
	} {
		t.Run(name, func(t *testing.T) {
			c.args = meshArgs
			withCNI(t, c.setup, func(w *world, cni *appsv1.DaemonSet) {
				w.add(agent("mesh"))
				w.joinAndWait(build.Node("new"), build.ProbeFailing, cni, agent("mesh"))
				w.add(c.onNode...)
				batch := w.replicas(20, build.Pod("batch").CPU("150m").Priority(0).Needs(cni))
				w.holds(20)
				urgent := w.replicas(c.replicas, c.urgent.Priority(100).Needs(cni))
				w.wait(calm)

				w.agentIs(build.Ready, "new", cni)
				w.wait(calm)
				w.agentIs(build.Ready, "new", agent("mesh"))
				w.isBound("new", urgent...)
				w.wait(calm)
				// It fails for a pod that was evicted.
				assert.Zero(w, w.countBound(batch))
			})
		})
	}
}

func TestAntiAffinityToHeldPodsDelaysNoPodThatFitsAReadyNode(t *testing.T) {
	withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.joinAndWait(build.Node("ready"), build.Ready, cni)
		w.joinAndWait(build.Node("warming"), build.ProbeFailing, cni)
		w.replicas(30, build.Pod("job").App("job").Select(host, "warming"))
		w.holds(30)
		before := w.cycles()
		urgent := w.submit(1, build.Pod("urgent").Priority(100).Shun("job", host))[0]
		assert.Equal(w, "ready", w.nodeOf(urgent))
		assert.Equal(w, before+1, w.cycles())
		assert.Len(w, w.held(), 30)
	})
}

func TestOnlyThePodsThatAWarmingNodeFitsPutOffPreempting(t *testing.T) {
	inEitherBuild(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		for i := range 10 {
			node := fmt.Sprint("full-", i)
			w.joinAndWait(build.Node(node), build.Ready, cni)
			w.add(build.Pod("on-" + node).Scheduler("other").CPU("4").Priority(0).On(node))
		}
		w.joinAndWait(build.Node("warming"), build.ProbeFailing, cni)
		urgent := w.replicas(10, build.Pod("urgent").App("urgent").CPU("1").Priority(100).Shun("urgent", host).Needs(cni))
		w.wait(calm)
		assert.Equal(w, 9, w.countBound(urgent))

		w.agentIs(build.Ready, "warming", cni)
		w.wait(time.Second)
		assert.Equal(w, 10, w.countBound(urgent))
	})
}

func TestPreemptionWaitsForAWarmingNodeThatLacksOnlyItsDevices(t *testing.T) {
	const plugin = "\n  - {name: gpu, daemonSets: [{namespace: kube-system, name: gpu}]}"
	withGPU := func(n *corev1.Node) { n.Status.Allocatable[gpu] = resource.MustParse("1") }
	withCNI(t, setup{args: cniArgs + plugin}, func(w *world, cni *appsv1.DaemonSet) {
		w.add(agent("gpu"))
		w.joinAndWait(build.Node("full").With(withGPU), build.Ready, cni, agent("gpu"))
		victim := build.Pod("victim").Scheduler("other").Extended(gpu).Priority(0).On("full")
		w.add(victim)
		w.joinAndWait(build.Node("new"), build.ProbeFailing, cni, agent("gpu"))
		urgent := build.Pod("urgent").Extended(gpu).Priority(100)
		w.add(urgent)
		w.waits("(preemptAfter) for a warming node", urgent)

		w.changeNode("new", withGPU)
		w.agentIs(build.Ready, "new", cni)
		w.agentIs(build.Ready, "new", agent("gpu"))
		w.isBound("new", urgent)
		assert.True(w, w.isThere(victim))
	})
}

func TestAPodIsPassedOverOnOneNodeAndThenKeepsItsPlace(t *testing.T) {
	for _, holdTimeout := range []string{"0s", "10m"} {
		t.Run("holdTimeout "+holdTimeout, func(t *testing.T) {
			withCNI(t, setup{args: "holdTimeout: " + holdTimeout + meshArgs}, func(w *world, cni *appsv1.DaemonSet) {
				mesh := agent("mesh")
				w.add(mesh)
				older := w.replicas(12, build.Pod("older").CPU("1").Label("mesh", "on").Needs(cni, mesh))
				var younger []build.PodBuilder
				for _, node := range []string{"a", "b", "c", "d"} {
					w.joinAndWait(build.Node(node), build.ProbeFailing, cni, mesh)
					w.wait(5 * time.Second)
					w.agentIs(build.Ready, node, cni)
					younger = append(younger, w.replicas(4, build.Pod("younger-"+node).CPU("1").Needs(cni))...)
					w.wait(5 * time.Second)
					w.agentIs(build.Ready, node, mesh)
					w.wait(5 * time.Second)
				}
				assert.Equal(w, []int{12, 4}, []int{w.countBound(older), w.countBound(younger)}, "the younger pods have had one node's worth")
				assert.Equal(w, 4, w.countOn("a", younger))
			})
		})
	}
}

func TestAPodThatAnAgentMayNeedIsNotKeptInLine(t *testing.T) {
	withCNI(t, setup{args: "holdTimeout: 0s" + meshArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.add(agent("mesh"))
		w.joinAndWait(build.Node("new"), build.ProbeFailing, cni, agent("mesh"))
		urgent, batch, operator := build.Pod("urgent").CPU("4").Priority(100).Label("mesh", "on"), build.Pod("batch").Needs(cni), build.Pod("kube-system/operator").Needs(cni)
		w.agentIs(build.Ready, "new", cni)
		w.add(urgent, batch, operator)
		w.waits("keep room for an older or more urgent pod, for which agent mesh is warming", batch)
		w.isBound("new", operator)

		w.remove(urgent)
		w.isBound("new", batch)
	})
}

// notOnMarked rejects a node with an annotation, which no hold would notice.
type notOnMarked struct{}

func (notOnMarked) Name() string { return "NotOnMarked" }

func (notOnMarked) Filter(_ context.Context, _ fwk.CycleState, _ *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	if info.Node().Annotations["marked"] != "" {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, "node(s) that are marked")
	}
	return nil
}

var thirdPartyFilter = frameworkruntime.Registry{notOnMarked{}.Name(): factoryOf(notOnMarked{})}

func mark(node *corev1.Node) { node.Annotations = map[string]string{"marked": "yes"} }

func TestAThirdPartysFilterIsAskedWhenTheNodeOpens(t *testing.T) {
	warming(t, setup{args: cniArgs, others: thirdPartyFilter}, func(w *world, cni *appsv1.DaemonSet) {
		pod := build.Pod("web")
		w.add(pod)
		w.waits("agent cni is warming", pod)
		w.changeNode("new", mark)
		w.wait(time.Second)
		w.agentIs(build.Ready, "new", cni)
		w.waitsFor("are marked", pod)
	})
}

func TestAHoldEndsWhenItsNodeLosesADeclaredFeature(t *testing.T) {
	withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.joinAndWait(build.Node("new").With(func(n *corev1.Node) { n.Status.DeclaredFeatures = []string{"Some"} }), build.ProbeFailing, cni)
		w.add(build.Pod("web"))
		w.holds(1)
		w.changeNode("new", func(n *corev1.Node) { n.Status.DeclaredFeatures = nil })
		w.holdsEnded("no_room", 1)
	})
}

func TestAProfileWithoutThePluginPlacesNoPodByAHeldOne(t *testing.T) {
	warming(t, setup{args: cniArgs, ungated: []string{noPlugins}}, func(w *world, cni *appsv1.DaemonSet) {
		db, client := build.Pod("db").App("db"), build.Pod("client").Near("db", zone).Scheduler(noPlugins)
		w.add(db)
		w.wait(calm)
		w.add(client)
		w.joinAndWait(build.Node("ready").Zone("b"), build.Ready, cni)
		w.isBound("ready", db, client)
	})
}

func TestAHeldPodGetsTheRoomThatAResizeFrees(t *testing.T) {
	warming(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		large := build.Pod("large").Scheduler("other").CPU("0").On("ready").With(podLevelCPU("4"))
		w.add(large)
		w.joinAndWait(build.Node("ready"), build.Ready, cni)
		pod := build.Pod("web").CPU("1")
		w.add(pod)
		w.holds(1)
		w.changePod(large, podLevelCPU("2"))
		w.isBound("ready", pod)
	})
}

func podLevelCPU(amount string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) {
		pod.Spec.Resources = &corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(amount)}}
	}
}

func TestAPodYieldsToAnUrgentOneWhoseAgentTurnsReadyDuringItsCycle(t *testing.T) {
	for name, s := range map[string]setup{"with turns": {args: meshArgs}, "without": {args: meshArgs, others: thirdPartyFilter}} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, s, func(w *world) {
				cni, mesh := agent("cni"), agent("mesh")
				w.add(cni, mesh)
				w.joinAndWait(build.Node("new"), build.ProbeFailing, cni, mesh)
				batch := build.Pod("batch").CPU("4").Priority(0).HostPort(80).Needs(cni)
				urgent := build.Pod("urgent").CPU("4").Priority(100).HostPort(80).Label("mesh", "on").Needs(cni, mesh)
				w.add(batch, urgent)
				w.wait(calm)
				w.pauseAt(`Attempting to schedule pod.*batch`, 100*time.Millisecond)
				w.agentIs(build.Ready, "new", cni)
				w.wait(50 * time.Millisecond)
				w.agentIs(build.Ready, "new", mesh)
				w.isBound("new", urgent)
				assert.True(w, w.isThere(batch), "it was bound, and then evicted")
			})
		})
	}
}
