package integration

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/daemongate/daemongate/internal/install/placeholders"
	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

// This story plays Cluster Autoscaler's part itself; autoscaler_test.go has its own packages.

func autoscalerStatus() *corev1.ConfigMap {
	return &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
		Namespace: metav1.NamespaceSystem, Name: "cluster-autoscaler-status",
		Annotations: map[string]string{"cluster-autoscaler.kubernetes.io/last-updated": time.Now().Round(0).String()},
	}}
}

// placeholdersAre waits until each node has a placeholder of that many CPUs, and no other has one.
func (s *story) placeholdersAre(want map[string]string) {
	s.Helper()
	s.eventually(func(t *assert.CollectT) {
		got := map[string]string{}
		for _, pod := range s.pods(t, placeholders.Namespace) {
			got[pod.Status.NominatedNodeName] = pod.Spec.Containers[0].Resources.Requests.Cpu().String()
			// Cluster Autoscaler 1.34 and 1.35 see no other Pending pod.
			if _, scheduled := podutil.GetPodCondition(&pod.Status, corev1.PodScheduled); assert.NotNil(t, scheduled) {
				assert.Equal(t, corev1.PodReasonUnschedulable, scheduled.Reason)
			}
		}
		assert.Equal(t, want, got)
	})
}

func TestAPlaceholderTakesNoPodsRoomAndNeverOutlivesItsUse(t *testing.T) {
	s, cilium := newStory(t, cluster.Options{}), build.Agent("kube-system/cilium").CPU("0").DaemonSet()
	objects := render(t, quickFailover)
	s.apply(objects)
	s.startReplica("", objects)
	s.create(cilium, build.Node("fixed").Taint("CriticalAddonsOnly", corev1.TaintEffectNoSchedule))
	s.agentIs(build.Ready, "fixed", cilium)
	controller := s.addController(objects, "a", "fixed")
	s.join(build.Node("new"), cilium)
	s.join(registered("karpenters"), cilium)
	s.join(build.Node("tainted").Taint("node.cilium.io/agent-not-ready", corev1.TaintEffectNoSchedule), cilium)
	waits := build.Pod("waits").CPU("1").Needs(cilium).Select(corev1.LabelHostname, "new")
	anywhere := build.Pod("anywhere").Needs(cilium)
	s.create(anywhere)
	s.brakedFor("karpenters", "agent cilium")
	assert.Empty(t, s.pods(t, placeholders.Namespace), "no autoscaler runs")
	s.deletePod(anywhere)
	s.create(autoscalerStatus(), build.Pod("runs").On("fixed").Needs())
	s.placeholdersAre(map[string]string{"new": "4"})
	s.cliSays("status", 0, "new +Full +Cluster Autoscaler sees the node as full")

	for i, scheduler := range []string{"daemongate", corev1.DefaultSchedulerName} {
		pod := build.Pod(fmt.Sprint("needs-no-agent-", i)).CPU("1").HostNetwork().Scheduler(scheduler).Needs().Select(corev1.LabelHostname, "new")
		s.create(pod)
		s.isBound("new", pod)
	}
	s.create(waits)
	s.placeholdersAre(map[string]string{"new": "1"})
	s.serves(controller.process.Load(), `daemongate_controller_placeholder_nodes{decision="Partial"}`, 1)
	s.eventually(func(t *assert.CollectT) { assert.Len(t, s.events(t, "PlaceholderPartial", "new"), 1) })

	placeholder := s.pods(t, placeholders.Namespace)[0]
	placeholder.Spec.SchedulingGates = nil
	_, err := s.Client.CoreV1().Pods(placeholders.Namespace).Update(s.ctx, &placeholder, metav1.UpdateOptions{})
	require.ErrorContains(t, err, "can never run")

	s.agentIs(build.Ready, "new", cilium)
	s.isBound("new", waits)
	s.placeholdersAre(map[string]string{})
	s.agentIs(build.CrashLoopBackOff, "new", cilium)
	s.placeholdersAre(map[string]string{"new": "4"})
	controller.kill()
	s.placeholdersAre(map[string]string{})
}

func TestAPlaceholderCoversAnyCSIDriverAndLeavesRoomForEachPodThatWaits(t *testing.T) {
	const driver = "disk.example.com"
	s, plugin := newStory(t, cluster.Options{}), build.Agent("kube-system/disk-node").CPU("0").Writes("/var/lib/kubelet/plugins_registry").DaemonSet()
	logs := build.Agent("kube-system/logs").CPU("0").DaemonSet()
	objects := render(t, quickFailover)
	s.apply(objects)
	s.startReplica("", objects)
	s.create(plugin, logs, autoscalerStatus(), build.Node("fixed").Taint("CriticalAddonsOnly", corev1.TaintEffectNoSchedule))
	s.agentIs(build.Ready, "fixed", plugin)
	s.addController(objects, "a", "fixed")
	s.join(build.Node("new").Zone("a"), plugin, logs)
	withDisk := func(name, zone string) {
		claim, volume := build.Disk(name, driver, zone)
		s.create(volume, claim, build.Pod(name).CPU("1").Claim(claim.Name).Needs(plugin))
	}
	withDisk("elsewhere", "b")
	withDisk("db", "a")
	s.placeholdersAre(map[string]string{"new": "3"})
	s.create(build.Pod("shipped").CPU("2").Annotate("daemongate.io/requires", "kube-system/logs").Needs(logs))
	s.placeholdersAre(map[string]string{"new": "1"})
	s.cliSays("open --agent kube-system/disk-node --node fixed --for 1m --reason x", 0, "--agent csi")
}

func TestPreflightFindsAClusterAutoscalerThatWouldDoHarm(t *testing.T) {
	s := newStory(t, cluster.Options{NoControllers: true, NoStockScheduler: true})
	s.apply(render(t, "clusterAutoscaler: {placeholders: false}"))
	s.create(build.Node("node"), autoscalerStatus(), deploymentOf(build.Pod("kube-system/autoscaler").With(func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Image = "registry.example.com/autoscaling/cluster-autoscaler:v1.37.0"
		pod.Spec.Containers[0].Command = []string{"./cluster-autoscaler", "--allowed-scheduler-names", "default-scheduler"}
	}), 1))
	s.cliSays("preflight -o json", 1, `"id": "NoPlaceholders"`, "Add daemongate,daemongate-placeholder to its flag")
}
