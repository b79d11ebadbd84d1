package integration

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

const routeLabel = "daemongate.io/enabled"

func unrouted(namespace string) build.PodBuilder { return build.Pod(namespace + "/pod").Scheduler("") }

func daemonPod(namespace string) build.PodBuilder {
	return build.DaemonPod(unrouted(namespace).DaemonSet(), "").With(func(p *corev1.Pod) { p.Name = "pod" })
}

func deploymentOf(pod build.PodBuilder, replicas int32) *appsv1.Deployment {
	ds := pod.DaemonSet()
	return &appsv1.Deployment{ObjectMeta: ds.ObjectMeta, Spec: appsv1.DeploymentSpec{Replicas: &replicas, Selector: ds.Spec.Selector, Template: ds.Spec.Template}}
}

// admitted returns the pod as admission would leave it.
func (s *story) admitted(t require.TestingT, pod build.PodBuilder) *corev1.Pod {
	admitted, err := s.Client.CoreV1().Pods(pod.Namespace).Create(s.ctx, pod.Pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	require.NoError(t, err)
	return admitted
}

func (s *story) schedulerOf(t require.TestingT, pod build.PodBuilder) string {
	return s.admitted(t, pod).Spec.SchedulerName
}

func (s *story) routes(namespace, to string) {
	s.Helper()
	s.eventually(func(t *assert.CollectT) { assert.Equal(t, to, s.schedulerOf(t, unrouted(namespace))) })
}

func (s *story) leavesAlone(pods map[string]build.PodBuilder) {
	for name, pod := range pods {
		assert.NotEqual(s, "daemongate", s.schedulerOf(s, pod), name)
	}
}

func TestRoutingOfLabelledNamespaces(t *testing.T) {
	s := newStory(t, cluster.Options{NoControllers: true, NoStockScheduler: true})
	s.create(build.Namespace("shop", routeLabel, "true"), build.Namespace("daemongate-system", routeLabel, "true"))
	s.apply(shipped(t, "routing.yaml"))
	s.routes("shop", "daemongate")
	s.leavesAlone(map[string]build.PodBuilder{
		"another namespace":  unrouted("default"),
		"another scheduler":  unrouted("shop").Scheduler("volcano"),
		"bound":              unrouted("shop").On("node"),
		"mirror":             unrouted("shop").On("node").Annotate(corev1.MirrorPodAnnotationKey, "hash"),
		"opted out":          unrouted("shop").Label(routeLabel, "false"),
		"DaemonSet":          daemonPod("shop"),
		"daemongate itself":  unrouted("daemongate-system"),
		"Karpenter":          unrouted("shop").Label("app.kubernetes.io/name", "karpenter"),
		"Cluster Autoscaler": unrouted("shop").Label("app", "cluster-autoscaler"),
		"CoreDNS":            unrouted("shop").Label("k8s-app", "kube-dns"),
		"cilium-operator":    unrouted("shop").Label("name", "cilium-operator"),
		"calico-typha":       unrouted("shop").Label("k8s-app", "calico-typha"),
		"istiod":             unrouted("shop").Label("app", "istiod"),
		"cluster-critical":   unrouted("shop").PriorityClass("system-cluster-critical"),
	})
}

func TestRoutingOfAllNamespacesAndOfDaemonSets(t *testing.T) {
	s := newStory(t, cluster.Options{NoControllers: true, NoStockScheduler: true})
	s.create(build.Namespace("legacy", routeLabel, "false"), build.Namespace("extra"))
	s.apply(render(t, "routing: {enabled: true, allNamespaces: true, daemonSets: true, extraExcludeNamespaces: [extra]}"))
	s.routes("default", "daemongate")
	assert.Equal(t, "daemongate", s.schedulerOf(t, daemonPod("default")))
	s.leavesAlone(map[string]build.PodBuilder{
		"excluded":      unrouted("kube-system"),
		"excluded too":  unrouted("extra"),
		"a pod webhook": unrouted("default").Label("app.kubernetes.io/name", "kueue"),
		"opted out":     unrouted("legacy"),
		"a known CNI":   daemonPod("default").Label("k8s-app", "cilium"),
		"another CNI":   daemonPod("default").HostNetwork().PriorityClass("system-node-critical"),
	})
}

func TestStoredListsOfExcludedNamespacesKeepTheirMeaning(t *testing.T) {
	t.Parallel()
	for routing, want := range map[string][]string{
		"excludeNamespaces: [shop]":                      {"shop"},
		"allNamespaces: true, excludeNamespaces: [shop]": {"default", "kube-system"},
	} {
		t.Run(routing, func(t *testing.T) {
			s := newStory(t, cluster.Options{NoControllers: true, NoStockScheduler: true})
			s.create(build.Namespace("shop", routeLabel, "true"))
			s.apply(render(t, "routing: {enabled: true, "+routing+"}"))
			s.routes(want[0], "daemongate")
			for _, namespace := range []string{"default", "kube-system", "shop"} {
				assert.Equal(t, slices.Contains(want, namespace), s.schedulerOf(t, unrouted(namespace)) == "daemongate", namespace)
			}
		})
	}
}

// pretendReplica stands for a Ready pod of daemongate's Deployment.
func (s *story) pretendReplica() build.PodBuilder {
	replica := build.Pod("daemongate-system/replica").Label("app.kubernetes.io/name", "daemongate").On("node")
	s.create(replica)
	return replica
}

func TestRoutingOfTheWholeCluster(t *testing.T) {
	s := newStory(t, cluster.Options{NoControllers: true, NoStockScheduler: true})
	s.create(build.Namespace("daemongate-system"), build.Namespace("istio-system"), build.Namespace("legacy", routeLabel, "false"))
	s.apply(shipped(t, "routing-whole-cluster.yaml"))
	s.pretendReplica()
	s.routes("default", "daemongate")

	const bootstrap = "daemongate.io/bootstrap"
	for name, c := range map[string]struct {
		pod  build.PodBuilder
		mark string
	}{
		"a workload":             {unrouted("default").Label("app", "cooperator"), ""},
		"a critical DaemonSet":   {daemonPod("kube-system").PriorityClass("system-node-critical"), ""},
		"beside daemongate":      {unrouted("daemongate-system"), ""},
		"in kube-system":         {unrouted("kube-system"), "true"},
		"a mesh's control plane": {unrouted("istio-system").Annotate("another", "annotation"), "true"},
		"CoreDNS elsewhere":      {unrouted("default").Label("k8s-app", "kube-dns"), "true"},
		"CoreDNS as a DaemonSet": {daemonPod("default").Label("k8s-app", "kube-dns"), "true"},
		"cluster-critical":       {unrouted("default").PriorityClass("system-cluster-critical"), "true"},
		"an operator":            {unrouted("default").Label("app.kubernetes.io/name", "gpu-operator"), "true"},
		"a Kubebuilder manager":  {unrouted("default").Label("control-plane", "controller-manager"), "true"},
		"marked by its owner":    {unrouted("kube-system").Annotate(bootstrap, "false"), "false"},
	} {
		admitted := s.admitted(t, c.pod)
		assert.Equal(t, "daemongate", admitted.Spec.SchedulerName, name)
		assert.Equal(t, c.mark, admitted.Annotations[bootstrap], name)
		assert.Subset(t, admitted.Annotations, c.pod.Annotations, name)
	}
	uninitialized := func(p *corev1.Pod) {
		p.Spec.Tolerations = []corev1.Toleration{{Key: "node.cloudprovider.kubernetes.io/uninitialized", Operator: corev1.TolerationOpExists}}
	}
	s.leavesAlone(map[string]build.PodBuilder{
		"daemongate":               unrouted("daemongate-system").Label("app.kubernetes.io/name", "daemongate"),
		"Cilium":                   build.DaemonPod(build.Agent("kube-system/cilium").DaemonSet(), "").With(func(p *corev1.Pod) { p.Name = "pod" }),
		"cilium-operator":          unrouted("kube-system").Label("name", "cilium-operator"),
		"another CNI":              daemonPod("kube-system").HostNetwork().PriorityClass("system-node-critical"),
		"kube-proxy":               daemonPod("kube-system").Label("k8s-app", "kube-proxy"),
		"Karpenter":                unrouted("kube-system").Label("app.kubernetes.io/name", "karpenter"),
		"cloud controller manager": unrouted("kube-system").HostNetwork().With(uninitialized),
		"Kueue":                    unrouted("default").Label("app.kubernetes.io/name", "kueue"),
		"opted out":                unrouted("legacy"),
	})
}

// TestTheWayOut follows docs/tasks/troubleshooting.md.
func TestTheWayOut(t *testing.T) {
	s := newStory(t, cluster.Options{Controllers: workloadControllers})
	s.create(build.Namespace("shop", routeLabel, "true"), build.Node("node"))
	objects := render(t, "routing: {enabled: true}")
	s.apply(objects)
	s.startReplica("", objects)
	s.routes("shop", "daemongate")
	s.create(deploymentOf(unrouted("shop"), 1))
	are := func(want ...string) {
		s.eventually(func(t *assert.CollectT) {
			var got []string
			for _, pod := range s.pods(t, "shop") {
				got = append(got, pod.Spec.SchedulerName+" "+string(pod.Status.Phase))
			}
			slices.Sort(got)
			assert.Equal(t, want, got)
		})
	}
	are("daemongate Running")

	s.scheduler.Kill()
	s.kubectl("scale", "deployment/pod", "-n", "shop", "--replicas=3")
	are("daemongate Pending", "daemongate Pending", "daemongate Running")

	s.kubectl("delete", "mutatingadmissionpolicybindings", "-l", "app.kubernetes.io/name=daemongate")
	s.routes("shop", corev1.DefaultSchedulerName)
	const pending = "--field-selector=spec.schedulerName=daemongate,spec.nodeName="
	require.Contains(t, readFile(t, "docs", "tasks", "troubleshooting.md"), "kubectl delete pods -A "+pending+"\n")
	s.kubectl("delete", "pods", "-A", pending)
	are("daemongate Running", "default-scheduler Running", "default-scheduler Running")
}
