//go:build e2e

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/daemongate/daemongate/internal/install/puller"
	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

const startupTaint = "example.com/agent-not-ready"

// warmUp is one start of the agent, with one pod that waits for it.
type warmUp struct{ agentPull, agent, podPull time.Duration }

type timing struct {
	// agent is from the start until the agent is Ready, and pod from then until the pod runs.
	agent, pod time.Duration
}

// removeAgent leaves the node as a new one is.
func (n *node) removeAgent() {
	require.NoError(n, n.cluster.Client.AppsV1().DaemonSets("kube-system").Delete(n.Context(), "mesh-cni", metav1.DeleteOptions{}))
	require.NoError(n, n.cluster.Client.CoreV1().Pods("kube-system").DeleteCollection(n.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	n.hasNoPods("kube-system")
	n.write(cniDirectory+"/10-pods.conflist", conflist(""))
}

func (n *node) hasNoPods(namespace string) {
	require.EventuallyWithT(n, func(t *assert.CollectT) {
		list, err := n.cluster.Client.CoreV1().Pods(namespace).List(n.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		require.Empty(t, list.Items)
	}, patience, poll)
}

// until returns when all pods that the selector picks are first seen to pass a test.
func (n *node) until(namespace, selector string, test func(*corev1.Pod) bool) time.Time {
	n.Helper()
	require.EventuallyWithT(n, func(t *assert.CollectT) {
		for _, pod := range n.pods(t, namespace, selector) {
			require.True(t, test(&pod), "%s: %+v", pod.Name, pod.Status)
		}
	}, patience, poll)
	return time.Now()
}

func isRunning(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning }

func (n *node) setTaints(taints ...corev1.Taint) {
	require.NoError(n, cluster.Change(n.Context(), n.cluster.Client.CoreV1().Nodes(), nodeName, func(node *corev1.Node) { node.Spec.Taints = taints }))
}

// measure gives a pod of the stock scheduler the ideal taint, which goes the moment that the agent is Ready.
func (r *registry) measure(name, scheduler string, w warmUp) timing {
	r.removeAgent()
	if scheduler == stock {
		r.setTaints(corev1.Taint{Key: startupTaint, Effect: corev1.TaintEffectNoSchedule})
	}
	agent := meshCNI(w.agent)
	if w.agentPull > 0 {
		r.slow(agent, w.agentPull)
	}
	began := time.Now()
	require.NoError(r, r.cluster.Create(r.Context(), agent.DaemonSet(), r.slow(server(name).Scheduler(scheduler), w.podPull)))
	ready := r.until("kube-system", "", podutil.IsPodReady)
	if scheduler == stock {
		r.setTaints()
	}
	t := timing{ready.Sub(began), r.until("default", "app="+name, isRunning).Sub(ready)}
	r.Logf("%s: the agent was Ready after %.1f s, and the pod ran %.1f s after that", name, t.agent.Seconds(), t.pod.Seconds())
	// Its probe passes only with the plugin.
	r.until("default", "app="+name, podutil.IsPodReady)
	require.NoError(r, r.cluster.Client.CoreV1().Pods("default").Delete(r.Context(), name, metav1.DeleteOptions{}))
	r.hasNoPods(puller.Name)
	return t
}

// checkPrepull has bounds of seconds, on waits that the registry and the agent impose.
func (n *node) checkPrepull(r *registry) {
	const second, noise = time.Second, 2 * time.Second
	usual := warmUp{agent: 20 * second, podPull: 15 * second}
	others := map[string]warmUp{
		"slow-pull":        {agent: 8 * second, podPull: 20 * second},
		"slow-agent-image": {agentPull: 10 * second, agent: 8 * second, podPull: 15 * second},
	}
	off := map[string]timing{}
	if !testing.Short() {
		assert.GreaterOrEqual(n, r.measure("ideal-taint", stock, usual).pod, usual.podPull)
		for name, w := range others {
			off[name] = r.measure(name+"-off", ours, w)
		}
	}
	n.schedule("prepull: {namespace: " + puller.Name + "}")
	assert.LessOrEqual(n, r.measure("prepull", ours, usual).pod, 3*second)
	for name, without := range off {
		with := r.measure(name+"-on", ours, others[name])
		assert.LessOrEqual(n, with.agent, without.agent+noise, "%s: the agent was delayed", name)
		assert.Less(n, with.pod, without.pod, name)
	}

	metrics, err := n.scheduler.Metrics(n.Context())
	require.NoError(n, err)
	assert.GreaterOrEqual(n, metrics[`daemongate_prepull_images_total{outcome="pulled"}`], float64(1+len(off)))
	events, err := n.cluster.Client.CoreV1().Events(puller.Name).List(n.Context(), metav1.ListOptions{})
	require.NoError(n, err)
	var reasons []string
	for _, event := range events.Items {
		reasons = append(reasons, event.Reason)
	}
	assert.Contains(n, reasons, "Pulled")
	assert.NotRegexp(n, "Created|Started", strings.Join(reasons, " "), "a puller's container was made")
}

// checkAudit has a victim whose pull outlasts the agent's start. This kubelet reports its sandbox only then.
func (n *node) checkAudit(r *registry) {
	n.removeAgent()
	require.NoError(n, n.cluster.Create(n.Context(), meshCNI(7*time.Second).DaemonSet()))
	n.until("kube-system", "", isRunning)
	time.Sleep(time.Second)
	pods := []build.PodBuilder{r.slow(server("victim").Scheduler(stock), 9*time.Second), server("gated")}
	require.NoError(n, n.cluster.Create(n.Context(), pods[0], pods[1]))
	n.until("default", "app in (victim, gated)", isRunning)
	n.until("default", "app=gated", podutil.IsPodReady)
	assert.Equal(n, []string{"victim"}, n.audit())
	for _, pod := range pods {
		require.NoError(n, n.cluster.Client.CoreV1().Pods("default").Delete(n.Context(), pod.Name, metav1.DeleteOptions{}))
	}
}
