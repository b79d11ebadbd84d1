//go:build e2e

// Package e2e plays the race on a real kubelet, containerd and CNI. It runs
// only inside hack/e2e.sh.
package e2e

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

const (
	patience, poll = 2 * time.Minute, 100 * time.Millisecond
	podsEach       = 10
	stock, ours    = corev1.DefaultSchedulerName, "daemongate"
	// The chained plugin changes a sysctl of the pod, as a mesh's CNI adds its rules.
	untuned, tuned = "64", "77"
)

func script(pod build.PodBuilder, text string) build.PodBuilder {
	main := &pod.Spec.Containers[0]
	main.Image, main.ImagePullPolicy, main.Command = image, corev1.PullNever, []string{"/bin/sh", "-ec", text}
	return pod.CPU("0")
}

// meshCNI chains its plugin a second before its time is up, and only then passes its probe.
func meshCNI(takes time.Duration) build.PodBuilder {
	chained := conflist(`, {"type": "tuning", "sysctl": {"net.ipv4.ip_default_ttl": "` + tuned + `"}}`)
	agent := script(build.Agent("kube-system/mesh-cni"), fmt.Sprintf(`
		busybox sleep %.0f
		echo '%s' >/cni/next && busybox mv /cni/next /cni/10-pods.conflist
		busybox sleep 1
		echo >/ready
		exec busybox sleep 86400`, takes.Seconds()-1, chained))
	agent.Volume("cni", corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: cniDirectory}})
	agent.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "cni", MountPath: "/cni"}}
	return readyIf(agent, "test", "-f", "/ready")
}

func readyIf(pod build.PodBuilder, command ...string) build.PodBuilder {
	pod.Spec.TerminationGracePeriodSeconds = new(int64(1))
	pod.Spec.Containers[0].ReadinessProbe = &corev1.Probe{
		PeriodSeconds: 1, ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: append([]string{"/bin/busybox"}, command...)}},
	}
	return pod
}

// server is Ready only if it has the plugin.
func server(name string) build.PodBuilder {
	return readyIf(script(build.Pod(name), "exec busybox sleep 86400"), "grep", "-qx", tuned, "/proc/sys/net/ipv4/ip_default_ttl").App(name)
}

func configWith(args string) string {
	return cluster.ConfigWithArgs(args+`
agents:
  - name: mesh
    daemonSets: [{namespace: kube-system, name: mesh-cni}]
    pods: {expression: "!pod.spec.?hostNetwork.orValue(false)"}
    repair: true`) + "leaderElection: {resourceNamespace: daemongate-system}\n"
}

func (n *node) schedule(args string) {
	if n.scheduler != nil {
		assert.False(n, n.scheduler.Exited())
		n.scheduler.Signal(syscall.SIGTERM)
	}
	var err error
	n.scheduler, err = n.cluster.StartDaemongate(n.Context(), cluster.SchedulerOptions{Config: configWith(args), LeaderElect: true})
	require.NoError(n, err)
}

// launch creates pods that report their sysctl as their last words, so that a broken pod cannot pass for one that missed the plugin.
func (n *node) launch(round, scheduler string, count int) {
	for i := range count {
		pod := script(build.Pod(fmt.Sprintf("%s-%s-%d", round, scheduler, i)), "busybox cat /proc/sys/net/ipv4/ip_default_ttl >/dev/termination-log")
		pod.Spec.RestartPolicy = corev1.RestartPolicyNever
		require.NoError(n, n.cluster.Create(n.Context(), pod.Scheduler(scheduler).Label("group", round+"-"+scheduler)))
	}
}

func (n *node) pods(t require.TestingT, namespace, selector string) []corev1.Pod {
	list, err := n.cluster.Client.CoreV1().Pods(namespace).List(n.Context(), metav1.ListOptions{LabelSelector: selector})
	require.NoError(t, err)
	require.NotEmpty(t, list.Items)
	return list.Items
}

// lastWords waits for pods to succeed, and counts them by what they said.
func (n *node) lastWords(selector string) (counts map[string]int) {
	require.EventuallyWithT(n, func(t *assert.CollectT) {
		counts = map[string]int{}
		for _, pod := range n.pods(t, metav1.NamespaceDefault, selector) {
			require.Equal(t, corev1.PodSucceeded, pod.Status.Phase, "%s: %+v", pod.Name, pod.Status)
			counts[strings.TrimSpace(pod.Status.ContainerStatuses[0].State.Terminated.Message)]++
		}
	}, patience, poll)
	return counts
}

func (n *node) checkRound(round string) {
	theirs, gated := n.lastWords("group="+round+"-"+stock), n.lastWords("group="+round+"-"+ours)
	n.Logf("%s: %d of %d pods missed the chained plugin under the stock scheduler, and %d under daemongate", round, theirs[untuned], podsEach, gated[untuned])
	assert.Positive(n, theirs[untuned], "the race did not happen, so this shows nothing")
	assert.Equal(n, map[string]int{tuned: podsEach}, gated)
}

func TestOnARealKubelet(t *testing.T) {
	require.NotEmpty(t, os.Getenv("DAEMONGATE_E2E_SANDBOX"), "run this through 'make e2e': outside its sandbox a kubelet would change the host")
	c, err := cluster.Start(t.Context(), cluster.Options{NoKubelets: true, Controllers: []string{"node-lifecycle-controller", "replicaset-controller"}})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Stop()) })
	controller, err := c.ApplyChart(t.Context(), "prepull.enabled=true,repair.enabled=true")
	require.NoError(t, err)
	_, err = c.StartController(t.Context(), controller, configWith(""))
	require.NoError(t, err)
	require.NoError(t, c.Create(t.Context(), meshCNI(16*time.Second).DaemonSet()))
	n := &node{T: t, cluster: c}
	n.schedule("")
	n.startRuntime()

	n.launch("join", stock, podsEach)
	n.launch("join", ours, podsEach)
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		for _, pod := range n.pods(t, "default", "") {
			require.NotEmpty(t, pod.Status.Conditions)
			require.Equal(t, corev1.PodReasonUnschedulable, pod.Status.Conditions[0].Reason)
		}
	}, patience, poll)
	n.startKubelet()
	n.checkRound("join")

	n.launch("late", stock, 1)
	require.Equal(t, map[string]int{tuned: 1}, n.lastWords("group=late-"+stock), "once the agent is ready, any pod gets the plugin")

	before := n.deployServers()
	n.kubelet.Kill()
	n.startKubelet()
	n.launch("restart", ours, podsEach)
	assert.Equal(t, map[string]int{tuned: podsEach}, n.lastWords("group=restart-"+ours))

	bootID := n.reboot()
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		node, err := c.Client.CoreV1().Nodes().Get(n.Context(), nodeName, metav1.GetOptions{})
		require.NoError(t, err)
		require.Equal(t, bootID, node.Status.NodeInfo.BootID)
	}, patience, poll)
	n.launch("reboot", ours, podsEach)
	n.launch("reboot", stock, podsEach)
	n.checkRound("reboot")
	n.checkRepair(before)

	images := n.startRegistry()
	n.checkAudit(images)
	n.checkPrepull(images)
}
