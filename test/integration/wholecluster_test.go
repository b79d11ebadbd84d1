package integration

import (
	"encoding/json"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admission/v1"
	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

const (
	wholeCluster   = "routing: {enabled: true, wholeCluster: true}"
	allNamespaces  = "routing: {enabled: true, allNamespaces: true}"
	everyDaemonSet = `args: {agents: [{name: daemonsets, daemonSets: [{namespace: "*"}]}]}`
)

// platform is a cluster with Cilium, Istio ambient, a CSI driver, CoreDNS and a log collector.
// No pod names a scheduler, and none turns Ready before those that it depends on.
type platform struct {
	*deployed
	cilium, istioCNI, ztunnel, ebs *appsv1.DaemonSet
	// workloads have one pod each, on a cluster of one node.
	workloads []string
}

func withPresetsAndEveryDaemonSet(t *testing.T, routing string, tell func(*platform)) {
	t.Parallel()
	for name, args := range map[string]string{"presets": "", "every DaemonSet": everyDaemonSet} {
		t.Run(name, func(t *testing.T) { tell(newPlatform(t, routing+"\nreplicas: 1\n"+args)) })
	}
}

func newPlatform(t *testing.T, values string) *platform {
	s := newStory(t, cluster.Options{Controllers: workloadControllers})
	s.create(build.Namespace("istio-system"), build.Namespace("logging"), build.Namespace("shop", "istio.io/dataplane-mode", "ambient"))
	p := &platform{deployed: s.deploy(values, "cilium")}
	p.cilium = build.Agent("kube-system/cilium").PriorityClass("system-node-critical").Annotate(build.ReadyAfterAnnotation, "0s").DaemonSet()
	s.create(p.cilium, build.Node("old"))
	s.routes("shop", "daemongate")

	agent := func(name string, after ...string) build.PodBuilder {
		return p.pod(name, after...).HostPath("/run").TolerateAll().PriorityClass("system-node-critical")
	}
	p.istioCNI, p.ztunnel = agent("istio-system/istio-cni-node").DaemonSet(), agent("istio-system/ztunnel", "istiod").DaemonSet()
	p.ebs = agent("kube-system/ebs-csi-node").Annotate(build.DriverAnnotation, "ebs.csi.aws.com").DaemonSet()
	s.create(p.istioCNI, p.ztunnel, p.ebs, p.pod("logging/collector", "coredns").DaemonSet())
	s.create(
		deploymentOf(p.pod("kube-system/coredns").Label("k8s-app", "kube-dns").PriorityClass("system-cluster-critical"), 1),
		deploymentOf(p.pod("istio-system/istiod", "coredns").Label("app", "istiod"), 1),
		deploymentOf(p.shop("web"), 1))
	p.comesUp("old")
	return p
}

// pod is on the pod network, so the observer holds daemongate to Cilium for it.
func (p *platform) pod(name string, after ...string) build.PodBuilder {
	pod := build.Pod(name).Scheduler("").Needs(p.cilium).Annotate(build.AfterAnnotation, strings.Join(append(after, "cilium"), ","))
	p.workloads = append(p.workloads, pod.Name)
	return pod
}

func (p *platform) shop(name string) build.PodBuilder {
	return p.pod("shop/"+name).InlineCSI("ebs.csi.aws.com").Needs(p.cilium, p.istioCNI, p.ztunnel, p.ebs)
}

func (p *platform) comesUp(node string) {
	p.Helper()
	p.each(1, func(*container) {})
	p.eventually(func(t *assert.CollectT) {
		var ready []string
		for _, pod := range p.pods(t, metav1.NamespaceAll) {
			if assert.True(t, podutil.IsPodReady(&pod), "%s: %v", pod.Name, pod.Status.Conditions) && pod.Spec.NodeName == node {
				ready = append(ready, pod.Labels["daemonset"])
			}
		}
		assert.Subset(t, ready, p.workloads)
	})
}

// replaceEveryNode does so in the worst order: daemongate's dead pod looks Ready until all the others have been made again.
func (p *platform) replaceEveryNode() {
	p.Helper()
	p.each(1, func(c *container) {
		c.stopProbing()
		c.process.Load().Kill()
	})
	require.NoError(p, p.Client.CoreV1().Nodes().Delete(p.ctx, "old", metav1.DeleteOptions{}))
	p.create(build.Node("new"))
	collect := func(namespaces ...string) {
		for _, namespace := range namespaces {
			onOld := metav1.ListOptions{FieldSelector: "spec.nodeName=old"}
			require.NoError(p, p.Client.CoreV1().Pods(namespace).DeleteCollection(p.ctx, *metav1.NewDeleteOptions(0), onOld))
		}
	}
	collect("shop", "logging", "istio-system", "kube-system")
	p.eventually(func(t *assert.CollectT) {
		assert.True(t, slices.ContainsFunc(p.pods(t, "shop"), func(pod corev1.Pod) bool { return pod.Spec.SchedulerName == "daemongate" }))
	})
	if slices.Contains(p.workloads, "kueue") {
		collect("kueue-system")
		p.eventually(func(t *assert.CollectT) { assert.NotEmpty(t, p.pods(t, "kueue-system")) })
	}
	collect("daemongate-system")
	p.eventually(func(t *assert.CollectT) { assert.True(t, p.HasReadyPod(p.ctx, "cilium", "new")) })
}

// installKueue adds a pod webhook that fails closed while its own pod is not Ready.
func (p *platform) installKueue() {
	p.create(build.Namespace("kueue-system"), deploymentOf(p.pod("kueue-system/kueue").Label("app.kubernetes.io/name", "kueue"), 1))
	p.comesUp("old")
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review admissionv1.AdmissionReview
		if json.NewDecoder(r.Body).Decode(&review) != nil || !p.HasReadyPod(r.Context(), "kueue", "") || review.Request.Name == "refused" {
			http.Error(w, "no endpoints", http.StatusServiceUnavailable)
			return
		}
		review.Response = &admissionv1.AdmissionResponse{UID: review.Request.UID, Allowed: true}
		assert.NoError(p, json.NewEncoder(w).Encode(review))
	}))
	p.Cleanup(server.Close)
	p.create(&admissionregistrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "kueue"},
		Webhooks: []admissionregistrationv1.MutatingWebhook{{
			Name: "pods.kueue.example.com", AdmissionReviewVersions: []string{"v1"},
			FailurePolicy: new(admissionregistrationv1.Fail), SideEffects: new(admissionregistrationv1.SideEffectClassNone),
			ClientConfig: admissionregistrationv1.WebhookClientConfig{
				URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
			},
			Rules: []admissionregistrationv1.RuleWithOperations{{
				Operations: []admissionregistrationv1.OperationType{admissionregistrationv1.Create},
				Rule:       admissionregistrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
			}},
			NamespaceSelector: &metav1.LabelSelector{MatchExpressions: []metav1.LabelSelectorRequirement{
				{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpNotIn, Values: []string{"kube-system", "kueue-system"}},
			}},
		}},
	})
	p.eventually(func(t *assert.CollectT) {
		_, err := p.Client.CoreV1().Pods("default").Create(p.ctx, build.Pod("refused").Pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		assert.ErrorContains(t, err, "failed calling webhook")
	})
}

func TestNothingOnThePodNetworkStartsBeforeCilium(t *testing.T) {
	withPresetsAndEveryDaemonSet(t, wholeCluster, func(p *platform) {
		p.create(build.Node("new").With(func(n *corev1.Node) { n.Annotations = map[string]string{build.CrashAnnotation: "cilium"} }))
		p.workloads = []string{"istio-cni-node", "ztunnel", "ebs-csi-node", "collector"}
		for _, pod := range []build.PodBuilder{
			p.pod("kube-system/more-dns").Label("k8s-app", "kube-dns").PriorityClass("system-cluster-critical"),
			p.pod("kube-system/metrics-server"),
			p.shop("cart"),
		} {
			p.create(deploymentOf(pod.Select(corev1.LabelHostname, "new"), 1))
		}
		p.eventually(func(t *assert.CollectT) {
			var waiting []string
			for _, pod := range p.pods(t, metav1.NamespaceAll) {
				if pod.Spec.NodeName == "" && assert.Contains(t, messageOf(t, &pod), "cilium") {
					waiting = append(waiting, pod.Labels["daemonset"])
				}
			}
			assert.ElementsMatch(t, p.workloads, waiting)
		})

		p.changeNode("new", func(n *corev1.Node) { n.Annotations = nil })
		p.comesUp("new")
	})
}

func TestTheClusterComesBackWhenEveryNodeIsReplaced(t *testing.T) {
	withPresetsAndEveryDaemonSet(t, wholeCluster, func(p *platform) {
		p.replaceEveryNode()
		p.comesUp("new")
	})
}

func TestTheClusterComesBackBehindAPodWebhookThatFailsClosed(t *testing.T) {
	t.Parallel()
	for name, routing := range map[string]string{"wholeCluster": wholeCluster, "allNamespaces": allNamespaces} {
		t.Run(name, func(t *testing.T) {
			withPresetsAndEveryDaemonSet(t, routing, func(p *platform) {
				p.installKueue()
				p.replaceEveryNode()
				p.comesUp("new")
			})
		})
	}
}
