package readiness

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/daemongate/daemongate/internal/room"
	"github.com/daemongate/daemongate/test/build"
)

// keepsRoomFor checks whose room a pod of priority 0 would take, if it asked for the whole empty node.
func (s *scene) keepsRoomFor(want string) {
	s.Helper()
	assert.Equal(s, want, s.crowdedOutBy(build.Pod("web")))
	assert.Equal(s, s.KeptPods(s.node.Name) > 0, s.KeepingRoom().Has(s.node.Name))
}

func (s *scene) crowdedOutBy(pod build.PodBuilder) string {
	onePod := s.node.DeepCopy()
	onePod.Status.Allocatable[corev1.ResourcePods] = resource.MustParse("1")
	info := framework.NewNodeInfo()
	info.SetNode(onePod)
	return strings.Join(s.CrowdedOut(info, pod.Pod, func() room.Demand { return room.DemandOf(pod.Pod) }), " ")
}

func (s *scene) install(template build.PodBuilder) *appsv1.DaemonSet {
	ds := template.DaemonSet()
	ds.CreationTimestamp = s.now()
	s.SetDaemonSet(ds)
	return ds
}

// createPod is the DaemonSet controller, and returns a pod that waits for its scheduler.
func (s *scene) createPod(ds *appsv1.DaemonSet) *corev1.Pod {
	pod := build.PendingDaemonPod(ds, "n").Pod
	s.SetPod(nil, pod)
	return pod
}

func TestWhoseRoomAStartingNodeKeeps(t *testing.T) {
	type pods = []build.PodBuilder
	cpu := func(name, amount string) build.PodBuilder { return build.Agent(name).CPU(amount) }
	for name, c := range map[string]struct {
		daemonSets pods
		want       string
	}{
		"agents', the system's and tenants'": {pods{cpu("a/tenant", "1").PodNetwork(), cpu("kube-system/system", "1")}, "sys/ds a/tenant kube-system/system"},
		"another node's":                     {pods{cpu("a/gpu", "1").Select("gpu", "yes")}, "sys/ds"},
		"larger than the node":               {pods{cpu("kube-system/huge", "5"), cpu("kube-system/vast", "9E"), cpu("a/small", "1")}, "sys/ds a/small"},
		"refused by Pod Security":            {pods{cpu("baseline/on-host", "1"), cpu("restricted/plain", "1").PodNetwork()}, "sys/ds"},
		"admitted by Pod Security":           {pods{cpu("baseline/plain", "1").PodNetwork()}, "sys/ds baseline/plain"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, "")
			for _, level := range []string{"baseline", "restricted"} {
				s.SetNamespace(build.NamespaceAt(level, level))
			}
			for _, template := range c.daemonSets {
				s.install(template)
			}
			s.Start()
			s.keepsRoomFor(c.want)
		})
	}
}

func TestRoomIsKeptFromPodsOfNoHigherPriority(t *testing.T) {
	s := newScene(t, "")
	claimed := s.install(build.Agent("a/claimed").PriorityClass("system-node-critical").Priority(2e9))
	s.install(build.Agent("kube-system/critical").PriorityClass("system-node-critical"))
	s.Start()
	s.createPod(s.install(build.Agent("a/low").Priority(-10)))
	s.join("second")
	assert.Equal(t, "sys/ds kube-system/critical", s.crowdedOutBy(build.Pod("urgent").Priority(1)), "only admission vouches for a priority")
	assert.Equal(t, "sys/ds kube-system/critical a/claimed", s.crowdedOutBy(build.Pod("plain")))
	assert.Equal(t, "sys/ds kube-system/critical", s.crowdedOutBy(build.DaemonPod(claimed, "").Priority(0)), "equals must not keep each other out")
	assert.Equal(t, "sys/ds", s.crowdedOutBy(build.Pod("critical").Priority(2e9+1000)), "an agent's room is kept from all")
	assert.Empty(t, s.crowdedOutBy(build.DaemonPod(s.ds, "")))
	assert.Empty(t, s.crowdedOutBy(build.Pod("preemptor").With(func(p *corev1.Pod) { p.Status.NominatedNodeName = "n" })))
}

func TestRoomIsKeptAnewAtEachStepOfAPodsArrival(t *testing.T) {
	s := newScene(t, "")
	s.taint(corev1.TaintNodeNotReady, corev1.TaintEffectNoSchedule)
	s.Start()
	lasts := func(d time.Duration) {
		t.Helper()
		s.pass(d - time.Second)
		s.keepsRoomFor("sys/ds")
		s.changes = nil
		s.pass(time.Second)
		s.keepsRoomFor("")
		assert.Contains(t, s.changes, Change{Node: "n", podOnly: true, keptRoom: true})
	}
	lasts(5 * time.Minute)

	s.changeNode(func(n build.NodeBuilder) { n.Spec.Taints = nil })
	s.pass(4 * time.Minute)
	s.ready()
	lasts(10 * time.Second)
	s.changeNode(func(n build.NodeBuilder) { n.Label("another", "label") })
	s.podIs(build.CrashLoopBackOff)
	s.keepsRoomFor("")

	s.terminate()
	s.keepsRoomFor("sys/ds")
	s.pass(time.Minute)
	s.DeletePod(s.pod)
	lasts(5 * time.Minute)
}

func TestADaemonSetThatIsNewToARunningNodeKeepsNoRoom(t *testing.T) {
	s := newScene(t, "")
	s.install(build.Agent("kube-system/by-label").Select("logs", "on"))
	s.ready()
	s.Start()
	s.pass(time.Hour)
	s.createPod(s.install(build.Agent("kube-system/late")))
	s.changeNode(func(n build.NodeBuilder) { n.Label("logs", "on") })
	s.keepsRoomFor("")
}

func TestATenantKeepsRoomOnlyBrieflyWhateverItDoesToItsPods(t *testing.T) {
	s := newScene(t, "")
	s.ready()
	ds := s.install(build.Agent("a/tenant").PodNetwork())
	s.Start()
	for range 3 {
		pod := s.createPod(ds)
		s.keepsRoomFor("a/tenant")
		s.pass(10 * time.Second)
		s.DeletePod(pod)
	}
	s.createPod(ds)
	s.keepsRoomFor("")
}

func TestNoRoomIsKeptForAPodThatItsSchedulerHasFoundNoRoomFor(t *testing.T) {
	s := newScene(t, "")
	s.ready()
	pod := s.createPod(s.install(build.Agent("a/logs")))
	s.Start()
	s.keepsRoomFor("a/logs")
	failed := pod.DeepCopy()
	failed.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Message: "0/1 nodes are available: 1 Insufficient cpu."}}
	s.SetPod(pod, failed)
	s.keepsRoomFor("")
}

func TestRoomIsKeptAnewWhenAnAgentFirstStartsButNotWhenItFlaps(t *testing.T) {
	s := newScene(t, "")
	s.createPod(s.install(build.Agent("a/logs")))
	s.Start()
	s.join("second")
	s.podIs(build.ProbeFailing)
	s.pass(time.Hour)
	s.keepsRoomFor("")

	s.ready()
	s.keepsRoomFor("a/logs")
	s.pass(time.Hour)
	s.podIs(build.ProbeFailing)
	s.ready()
	s.keepsRoomFor("")
}

func TestARestartKeepsNoRoomAnew(t *testing.T) {
	s := newScene(t, "")
	s.time.Step(4 * time.Minute)
	s.Start()
	s.keepsRoomFor("sys/ds")
	s.pass(time.Minute)
	s.keepsRoomFor("")
}

// Each node keeps room for every DaemonSet, which is the worst case.
func BenchmarkKeptRoom(b *testing.B) {
	for _, count := range []int{3, 30, 300} {
		s := newScene(b, "")
		s.listener = nil
		var last *appsv1.DaemonSet
		for i := range count {
			last = s.install(build.Agent(fmt.Sprint("kube-system/ds-", i)).CPU("1m"))
		}
		for i := range 1000 {
			node := build.Node(fmt.Sprint("node-", i)).Node
			node.CreationTimestamp, node.Status.Conditions[0].LastTransitionTime = s.now(), s.now()
			s.SetNode(node)
		}
		s.Start()
		require.Equal(b, count+1, s.KeptPods("node-0"))

		b.Run(fmt.Sprintf("filter of one node/daemonsets=%d", count), func(b *testing.B) {
			info, pod := framework.NewNodeInfo(), build.Pod("web").Pod
			info.SetNode(s.node)
			demand := sync.OnceValue(func() room.Demand { return room.DemandOf(pod) })
			for b.Loop() {
				s.CrowdedOut(info, pod, demand)
			}
		})
		b.Run(fmt.Sprintf("change of one DaemonSet on 1000 nodes/daemonsets=%d", count), func(b *testing.B) {
			for b.Loop() {
				last = last.DeepCopy()
				last.Generation++
				s.SetDaemonSet(last)
			}
		})
	}
}
