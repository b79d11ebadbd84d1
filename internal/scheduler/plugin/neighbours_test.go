package plugin

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	featuregatetesting "k8s.io/component-base/featuregate/testing"
	"k8s.io/kubernetes/pkg/features"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/test/build"
)

// Here the test plays the other scheduler, so that each race has one order. test/races plays them against the real one.

func foreign(name string) build.PodBuilder {
	return build.Pod(name).Scheduler(corev1.DefaultSchedulerName).Priority(0).Needs()
}

func rejected(pod *corev1.Pod) {
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}}
}

func nominatedTo(node string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Status.NominatedNodeName = node }
}

func boundTo(node string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Spec.NodeName, pod.Status = node, corev1.PodStatus{} }
}

func untainted(node *corev1.Node) { node.Spec.Taints = nil }

func TestRoomThatAnotherSchedulerHasPromisedIsLeftAlone(t *testing.T) {
	for name, end := range map[string]func(*world, build.PodBuilder){
		"its pod is deleted":    func(w *world, theirs build.PodBuilder) { w.remove(theirs) },
		"its nomination ends":   func(w *world, theirs build.PodBuilder) { w.changePod(theirs, nominatedTo("")) },
		"it is bound elsewhere": func(w *world, theirs build.PodBuilder) { w.changePod(theirs, boundTo("elsewhere")) },
	} {
		for _, args := range []string{cniArgs, "mode: Audit" + cniArgs} {
			t.Run(name, func(t *testing.T) {
				inEitherBuild(t, setup{args: args}, func(w *world, cni *appsv1.DaemonSet) {
					w.joinAndWait(build.Node("node"), build.Ready, cni)
					theirs := foreign("theirs").CPU("3").With(nominatedTo("node"))
					w.add(theirs)
					ours := w.replicas(3, build.Pod("ours").CPU("1").Priority(100))
					w.settlesAt(1, "node", "another scheduler has promised", ours)
					end(w, theirs)
					w.isBound("node", ours...)
				})
			})
		}
	}
}

func TestOnlyThePodsThatNoLongerFitYieldToAnotherSchedulersBinds(t *testing.T) {
	inEitherBuild(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.joinAndWait(build.Node("node").Taint("closed", corev1.TaintEffectNoSchedule), build.Ready, cni)
		theirs, ours := w.replicas(2, foreign("theirs").CPU("1").With(rejected)), w.replicas(4, build.Pod("ours").CPU("1"))
		w.wait(calm)
		w.changeNode("node", untainted)
		w.wait(time.Millisecond)
		assert.Equal(w, 2, w.countBound(ours), "those that leave room for the others need not wait")
		w.wait(700 * time.Millisecond)
		for _, pod := range theirs {
			w.changePod(pod, boundTo("node"))
		}
		w.settlesAt(2, "node", "Insufficient cpu", ours)
		assert.Empty(w, w.api.observer.Violations(config.SchedulerName))
	})
}

func TestHowLongABindWaitsForAnotherScheduler(t *testing.T) {
	for name, c := range map[string]struct {
		rival build.PodBuilder
		waits bool
	}{
		"its pod would take the room":           {foreign("theirs").CPU("3").With(rejected), true},
		"its pod would take the port":           {foreign("theirs").HostPort(80).With(rejected), true},
		"both fit":                              {foreign("theirs").CPU("1").With(rejected), false},
		"its pod is too large for any node":     {foreign("theirs").CPU("64").With(rejected), false},
		"its pod selects other nodes":           {foreign("theirs").CPU("3").Select("pool", "other").With(rejected), false},
		"its pod names an unheard-of scheduler": {foreign("theirs").CPU("3").Scheduler("nobody"), false},
		"its pod has a scheduling gate": {
			foreign("theirs").CPU("3").With(func(p *corev1.Pod) { p.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "gate"}} }), false,
		},
	} {
		t.Run(name, func(t *testing.T) {
			withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
				w.joinAndWait(build.Node("node").Taint("closed", corev1.TaintEffectNoSchedule), build.Ready, cni)
				ours := build.Pod("ours").CPU("3").HostPort(80)
				w.add(c.rival, ours)
				w.wait(calm)
				w.changeNode("node", untainted)
				w.wait(100 * time.Millisecond)
				assert.Equal(w, c.waits, w.nodeOf(ours.Pod) == "")
				w.wait(2 * time.Second)
				assert.Equal(w, "node", w.nodeOf(ours.Pod))
			})
		})
	}
}

func TestWhenBothSchedulersWantADevice(t *testing.T) {
	for name, isBusy := range map[string]bool{"ours is not allocated before theirs": false, "ours is given back": true} {
		t.Run(name, func(t *testing.T) {
			withCNI(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
				w.joinAndWait(build.Node("node"), build.Ready, cni)
				ourClaim, theirClaim := build.DeviceClaim("ours", gpuDriver), build.DeviceClaim("theirs", gpuDriver)
				ours, theirs := build.Pod("ours").Device("ours"), foreign("theirs").Device("theirs").With(rejected)
				allocation := func() *resourcev1.AllocationResult {
					claim, err := get(w.api, ourClaim)
					require.NoError(w, err)
					return claim.Status.Allocation
				}
				w.add(build.DeviceClass(gpuDriver, gpu), ourClaim, theirClaim, ours, theirs)
				w.wait(calm)
				w.changePod(theirs, nominatedTo("node"))
				devices := build.Devices(gpuDriver, "node", 2)
				w.add(devices)
				w.wait(500 * time.Millisecond)
				require.Nil(w, allocation())
				// New claims keep the other scheduler awake for longer than we put the allocation off.
				for i := 0; isBusy && allocation() == nil; i++ {
					require.Less(w, i, 20)
					w.add(build.DeviceClaim(fmt.Sprint("other-", i), gpuDriver))
					w.wait(500 * time.Millisecond)
				}

				first := resourcev1.DeviceRequestAllocationResult{Driver: gpuDriver, Pool: devices.Spec.Pool.Name, Device: devices.Spec.Devices[0].Name}
				if isBusy {
					require.Equal(w, first.Device, allocation().Devices.Results[0].Device)
				}
				uid := w.newest(theirs.Pod).UID
				// Its binding is seen before its claim.
				w.changePod(theirs, boundTo("node"))
				w.wait(time.Millisecond)
				edit(w, theirClaim, func(c *resourcev1.ResourceClaim) {
					c.Status.Allocation = &resourcev1.AllocationResult{Devices: resourcev1.DeviceAllocationResult{Results: []resourcev1.DeviceRequestAllocationResult{first}}}
					c.Status.ReservedFor = []resourcev1.ResourceClaimConsumerReference{{UID: uid}}
				})
				w.isBound("node", ours)
				assert.Equal(w, devices.Spec.Devices[1].Name, allocation().Devices.Results[0].Device)
			})
		})
	}
}

func TestAnAgentsStartIsNoCauseToWaitForAnotherScheduler(t *testing.T) {
	warming(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		ours := build.Pod("ours").CPU("3")
		w.add(foreign("theirs").CPU("3").With(rejected), ours)
		w.wait(calm)
		w.agentIs(build.Ready, "new", cni)
		w.wait(10 * time.Millisecond)
		assert.Equal(w, "new", w.nodeOf(ours.Pod))
	})
}

func TestAPodThatLostTheRoomOfItsVictimEvictsNoReplacement(t *testing.T) {
	replicated := func(pod *corev1.Pod) {
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "batch", UID: "batch", Controller: new(true)}}
	}
	inEitherBuild(t, setup{args: cniArgs}, func(w *world, cni *appsv1.DaemonSet) {
		w.joinAndWait(build.Node("node"), build.Ready, cni)
		victim, replacement := foreign("victim").CPU("4").With(replicated).On("node"), foreign("replacement").CPU("4").With(replicated).With(rejected)
		urgent := build.Pod("urgent").CPU("4").Priority(100)
		w.add(victim, replacement, urgent)
		w.wait(100 * time.Millisecond)
		require.False(w, w.isThere(victim))
		w.changePod(replacement, boundTo("node"))
		w.wait(10 * calm)
		assert.True(w, w.isThere(replacement))
		w.waits("another scheduler would take the room that preemption makes", urgent)

		// A pod that has taken nothing, and may never be scheduled, stops no preemption.
		w.add(foreign("bystander").With(rejected), build.Pod("batch").CPU("4").Priority(0).On("new"))
		w.joinAndWait(build.Node("new"), build.Ready, cni)
		w.isBound("new", urgent)
	})
}

func TestAResizePreemptsNoHeldPodAndWaitsForNoAgent(t *testing.T) {
	featuregatetesting.SetFeatureGateDuringTest(t, utilfeature.DefaultFeatureGate, features.InPlacePodVerticalScalingSchedulerPreemption, true)
	warming(t, setup{args: cniArgs}, func(w *world, _ *appsv1.DaemonSet) {
		growing, victim := build.Pod("growing").CPU("1").Priority(100).On("new"), build.Pod("victim").CPU("2").Priority(0).On("new")
		held := build.Pod("held").CPU("1").Priority(-10)
		w.add(growing, victim, held)
		w.holds(1)
		w.changePod(growing, func(pod *corev1.Pod) {
			build.PodBuilder{Pod: pod}.CPU("4").Generation++
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodResizePending, Status: corev1.ConditionTrue, Reason: corev1.PodReasonDeferred}}
		})
		w.wait(calm)
		assert.Equal(w, []bool{false, true}, []bool{w.isThere(victim), w.isThere(held)})
	})
}

func TestAnAgentThatToleratesByComparisonIsWaitedFor(t *testing.T) {
	inWorld(t, setup{args: cniArgs}, func(w *world) {
		cni := build.Agent("kube-system/cni").With(func(p *corev1.Pod) {
			p.Spec.Tolerations = []corev1.Toleration{{Key: "tier", Operator: corev1.TolerationOpGt, Value: "1"}}
		}).DaemonSet()
		node := build.Node("new").Taint("tier", corev1.TaintEffectNoExecute)
		node.Spec.Taints[0].Value = "5"
		pod := build.Pod("web").TolerateAll()
		w.add(cni, node, pod)
		w.waits("agent cni is warming", pod)
	})
}
