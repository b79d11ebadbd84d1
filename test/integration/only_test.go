package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
	"github.com/daemongate/daemongate/test/observer"
)

func TestAClusterStartsFromNothingUnderTheOnlyScheduler(t *testing.T) {
	s := newStory(t, cluster.Options{Controllers: workloadControllers, NoStockScheduler: true})
	var err error
	// As under kubeadm, the scheduler starts before it has its added rights.
	s.scheduler, err = s.StartOnlyScheduler(s.ctx, readFile(t, "manifests", "kubeadm", "daemongate.yaml"))
	require.NoError(t, err)
	s.runHelm("install", chartPath(), "--create-namespace", "--set=onlyScheduler=true,repair.report=true")

	p := &platform{deployed: &deployed{story: s}}
	s.create(build.Namespace("istio-system"), build.Namespace("shop", "istio.io/dataplane-mode", "ambient"))
	p.cilium = build.Agent("kube-system/cilium").Annotate(build.ReadyAfterAnnotation, "2s").DaemonSet()
	agent := func(name string, after ...string) *appsv1.DaemonSet {
		return p.pod(name, after...).HostPath("/run").TolerateAll().DaemonSet()
	}
	p.istioCNI, p.ztunnel = agent("istio-system/istio-cni-node"), agent("istio-system/ztunnel", "istiod")
	s.create(p.cilium, p.istioCNI, p.ztunnel,
		deploymentOf(p.pod("kube-system/coredns").Label("k8s-app", "kube-dns"), 2),
		deploymentOf(p.pod("istio-system/istiod", "coredns").Label("app", "istiod"), 1),
		deploymentOf(p.pod("shop/web").Needs(p.cilium, p.istioCNI, p.ztunnel), 1),
		deploymentOf(p.pod("shop/old-name").Scheduler("daemongate").Needs(p.cilium, p.istioCNI, p.ztunnel), 1))
	s.eventually(func(t *assert.CollectT) { assert.Contains(t, s.scheduler.Log(), `agent="ztunnel"`) })
	s.create(build.Node("first"))
	s.eventually(func(t *assert.CollectT) {
		pods := s.pods(t, metav1.NamespaceAll)
		assert.Len(t, pods, 10)
		for _, pod := range pods {
			assert.True(t, podutil.IsPodReady(&pod), "%s: %v", pod.Name, pod.Status.Conditions)
		}
	})
	assert.Empty(t, observer.Early(s.observer.Bindings(corev1.DefaultSchedulerName)))

	waiting := build.Pod("waiting").Scheduler("").Select(corev1.LabelHostname, "broken")
	s.create(build.Node("broken").With(func(n *corev1.Node) { n.Annotations = map[string]string{build.CrashAnnotation: "cilium"} }), waiting)
	s.waits("agent cilium", waiting)
	says := func(want string, args ...string) {
		s.eventuallyRuns(func(t *assert.CollectT) {
			output, _ := execute(s.T, cluster.CLI, append(args, "--kubeconfig", s.Kubeconfig)...)
			assert.Regexp(t, want, output)
		})
	}
	says(`(?s)is running in mode Enforce.*since it is the only scheduler`, "status")
	says(`(?s)reason: WaitsForAgent.*verdictsFrom: leader`, "explain", "waiting", "-o", "yaml")
	says(`The start-up taints can go`, "preflight", "--accept=NoSignal/cilium,NoSignal/istio-cni,NoSignal/ztunnel")
}

func TestTheOnlySchedulerFindsThePodsThatAgentsDependOn(t *testing.T) {
	s := newStory(t, cluster.Options{NoStockScheduler: true})
	objects := render(t, "onlyScheduler: true\nargs: {agents: [{name: daemonsets, daemonSets: [{namespace: kube-system, name: collector}]}]}")
	s.apply(objects)
	_, err := s.StartOnlyScheduler(s.ctx, find[corev1.ConfigMap](t, objects).Data["config.yaml"])
	require.NoError(t, err)
	collector := build.Agent("kube-system/collector").DaemonSet()
	s.create(collector)
	s.join(build.Node("new"), collector)
	dns, operator := build.Pod("dns").Scheduler("").Label("k8s-app", "kube-dns"), build.Pod("operator").Scheduler("").App("logs-operator")
	web, optedIn := build.Pod("web").Scheduler(""), build.Pod("kube-system/opted-in").Scheduler("").Annotate("daemongate.io/bootstrap", "false")
	s.create(dns, operator, web, optedIn)
	s.isBound("new", dns, operator)
	s.create(build.Agent("kube-system/proxy").PriorityClass("system-node-critical").Annotate(build.ReadyAfterAnnotation, "0s").DaemonSet())
	s.eventually(func(t *assert.CollectT) { assert.True(t, s.HasReadyPod(s.ctx, "proxy", "new")) })
	s.waits("agent daemonsets", web, optedIn)
}
