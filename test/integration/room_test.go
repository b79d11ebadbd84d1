package integration

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

// ordinaryDaemonSet is no agent. With no tolerations, its pod is made only once a node is Ready.
func ordinaryDaemonSet(scheduler string) *appsv1.DaemonSet {
	return build.Pod("collector").Scheduler(scheduler).CPU("500m").Annotate(build.ReadyAfterAnnotation, build.Manual).DaemonSet()
}

func TestSixtyNewNodesUnderPendingPodsKeepRoomForTheirDaemonSet(t *testing.T) {
	const nodes, podsPerNode = 60, 3
	s, collector := newStory(t, cluster.Options{}), ordinaryDaemonSet(corev1.DefaultSchedulerName)
	s.create(collector)
	for i := range nodes {
		s.create(build.Node(fmt.Sprint("node-", i)).NotReady())
	}
	s.run("")
	pods := s.replicas(nodes*(podsPerNode+1), build.Pod("web").CPU("1").Needs())
	s.waits("untolerated taint", pods[len(pods)-1])

	for i := range nodes {
		require.NoError(t, s.SetNodeReady(s.ctx, fmt.Sprint("node-", i), true))
	}
	s.eventually(func(t *assert.CollectT) {
		assert.Len(t, s.observer.Bindings(corev1.DefaultSchedulerName), nodes, "the DaemonSet's pods")
		assert.Len(t, s.observer.Bindings("daemongate"), nodes*podsPerNode)
	})
	assert.Empty(t, s.observer.Violations(corev1.DefaultSchedulerName), "the stock scheduler overfilled a node")
}

func TestKeptRoomIsNamedAndExpires(t *testing.T) {
	s := newStory(t, cluster.Options{})
	s.create(ordinaryDaemonSet("nobody"))
	s.run("daemonSetRoom: 10s")
	s.create(build.Node("node"))
	fits, fills := build.Pod("fits").CPU("3").Needs(), build.Pod("fills").CPU("1").Needs()
	s.create(fits)
	s.isBound("node", fits)
	s.create(fills)

	s.waits("1 node(s) that keep room for DaemonSet default/collector (daemonSetRoom)", fills)
	s.metricIs("daemongate_parked_pods", 1)
	output, code := execute(t, cluster.CLI, "explain", "fills", "--kubeconfig", s.Kubeconfig)
	assert.Equal(t, 1, code)
	assert.Contains(t, output, "is kept for a DaemonSet's pod")
	s.isBound("node", fills)
}

func TestExplainBlamesAnAgentThatAFullNodeHasNoRoomFor(t *testing.T) {
	s := newStory(t, cluster.Options{})
	s.create(build.Node("node"), build.Pod("filler").CPU("4").Scheduler(corev1.DefaultSchedulerName))
	s.isBound("node", build.Pod("filler"))
	s.create(build.Agent("kube-system/cilium").CPU("1").DaemonSet())
	s.run("")
	pod := build.Pod("web")
	s.create(pod)
	s.waits("Insufficient cpu", pod)

	s.eventually(func(c *assert.CollectT) {
		output, code := execute(t, cluster.CLI, "explain", "web", "--kubeconfig", s.Kubeconfig)
		assert.Equal(c, 1, code)
		assert.Contains(c, output, "fits no node, and agent cilium is warming (kube-system/cilium: no room)")
	})
}

func TestPodsThatKubeletsRejectForLackOfRoomAreCounted(t *testing.T) {
	s := newStory(t, cluster.Options{NoControllers: true, NoStockScheduler: true, NoKubelets: true})
	fail := func(name, reason string) {
		pod := build.Pod(name).Scheduler("another").On("node")
		s.create(pod)
		failed := s.get(t, pod)
		failed.Status.Phase, failed.Status.Reason = corev1.PodFailed, reason
		_, err := s.Client.CoreV1().Pods(pod.Namespace).UpdateStatus(s.ctx, failed, metav1.UpdateOptions{})
		require.NoError(t, err)
	}
	rejections := func(resource string) string {
		return fmt.Sprintf("daemongate_kubelet_rejections_total{resource=%q}", resource)
	}
	fail("earlier", "OutOfcpu")
	s.run("")
	s.metricIs(rejections("cpu"), 0)

	fail("evicted", "Evicted")
	fail("gpu", "OutOfexample.com/gpu")
	fail("web", "OutOfcpu")
	s.metricIs(rejections("cpu"), 1)
	s.metricIs(rejections("other"), 1)
}
