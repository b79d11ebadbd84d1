package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
	"github.com/daemongate/daemongate/test/observer"
)

const ciliumTaint = "node.cilium.io/agent-not-ready"

func probed(template build.PodBuilder) build.PodBuilder {
	template.Spec.Containers[0].ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"true"}}}}
	return template
}

// preflightFinds waits for exactly these findings, for a user with the chart's viewer role.
func (s *story) preflightFinds(want []string, flags ...string) {
	s.Helper()
	s.eventuallyRuns(func(t *assert.CollectT) {
		output, code := s.cli(append([]string{"preflight", "-o=json", "--as=operator"}, flags...)...)
		var got []string
		for _, f := range decoded[struct{ Findings []struct{ ID, Cure string } }](t, output).Findings {
			got = append(got, f.ID)
			assert.NotEmpty(t, f.Cure)
		}
		assert.ElementsMatch(t, want, got)
		assert.Equal(t, min(len(want), 1), code)
	})
}

const asViewer = "\nhostNetwork: true\nrbac: {viewers: [{kind: User, name: operator}]}"

// Whatever preflight says, the taint goes. The pods that it names are then bound early, and no others.
func TestPreflightIsRightBothWays(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		values string
		unsafe []string
	}{
		"nothing is routed":     {"", []string{"Ungated/shop/deployment/web", "Ungated/default/deployment/api", "Ungated/shop/daemonset/logs"}},
		"one namespace is":      {"routing: {enabled: true}", []string{"Ungated/default/deployment/api", "Ungated/shop/daemonset/logs"}},
		"all is but DaemonSets": {"routing: {enabled: true, allNamespaces: true}", []string{"Ungated/shop/daemonset/logs"}},
		"all is":                {"routing: {enabled: true, allNamespaces: true, daemonSets: true}", nil},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStory(t, cluster.Options{Controllers: workloadControllers})
			cilium := s.installAgent(probed(build.Agent("kube-system/cilium")))
			s.installWith(c.values + asViewer)
			s.create(build.Namespace("shop", "daemongate.io/enabled", "true"))
			s.joinReady(build.Node("old").Label("pool", "a").Zone("1"), cilium)
			s.create(build.Node("fixed").Label("pool", "fixed"))
			s.agentIs(build.Ready, "fixed", cilium)
			inZone := func(name string) build.PodBuilder {
				return stockPod(name).Select(corev1.LabelTopologyZone, "2").Needs(cilium)
			}
			deployments := []*appsv1.Deployment{deploymentOf(inZone("shop/web"), 0), deploymentOf(inZone("api"), 0), deploymentOf(inZone("own").Scheduler("daemongate"), 0)}
			s.create(deployments[0], deployments[1], deployments[2], inZone("shop/logs").DaemonSet(),
				deploymentOf(stockPod("pinned").Select("pool", "fixed"), 0), deploymentOf(stockPod("on-host").HostNetwork(), 0))
			s.preflightFinds(c.unsafe, "--selector=pool=a", "--taint="+ciliumTaint)
			if c.values != "" {
				s.eventually(func(t *assert.CollectT) {
					pod, err := s.Client.CoreV1().Pods("shop").Create(s.ctx, stockPod("shop/probe").Pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
					require.NoError(t, err)
					assert.Equal(t, "daemongate", pod.Spec.SchedulerName)
				})
			}

			s.join(build.Node("untainted").Label("pool", "a").Zone("2"), cilium)
			for _, d := range deployments {
				s.kubectl("scale", "deployment", d.Name, "-n", d.Namespace, "--replicas=1")
			}
			s.metricIs(`daemongate_waiting_pods{agent="cilium",reason="warming"}`, float64(4-len(c.unsafe)))
			s.eventually(func(t *assert.CollectT) {
				assert.Len(t, observer.Early(s.observer.Bindings(corev1.DefaultSchedulerName)), len(c.unsafe))
			})
		})
	}
}

func TestPreflightNamesEachMissingSafeguard(t *testing.T) {
	s := newStory(t, cluster.Options{})
	cilium, calico := s.installAgent(build.Agent("kube-system/cilium")), s.installAgent(build.Agent("networking/calico-node"))
	s.cliSays("preflight", 2, "no node is chosen")
	node := build.Node("node").Label("karpenter.sh/nodepool", "default").Taint("example.com/tuning", corev1.TaintEffectNoSchedule).Taint(ciliumTaint, corev1.TaintEffectNoExecute)
	s.join(node, cilium, calico)
	s.cliSays("preflight", 1, "NotInstalled", "NotRunning")

	s.installWith("args: {ignoreTaints: [example.com/tuning], detect: true, agents: [{name: tuned, mode: Audit, readyWhen: {conditions: [{type: Tuned}]}}]}" + asViewer)
	nightly := stockPod("nightly").With(func(p *corev1.Pod) { p.Spec.RestartPolicy = corev1.RestartPolicyNever })
	policyEngine := build.Pod("policy").Annotate("daemongate.io/skip", "*")
	backend := deploymentOf(policyEngine, 0)
	s.create(backend, stockPod("waiting"),
		&batchv1.CronJob{ObjectMeta: nightly.ObjectMeta, Spec: batchv1.CronJobSpec{
			Schedule: "@daily", JobTemplate: batchv1.JobTemplateSpec{Spec: batchv1.JobSpec{Template: corev1.PodTemplateSpec{Spec: nightly.Spec}}},
		}},
		&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "cilium-config"}, Data: map[string]string{"set-cilium-node-taints": "true"}},
		&corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "policy"}, Spec: corev1.ServiceSpec{
			Selector: backend.Spec.Template.Labels, Ports: []corev1.ServicePort{{Port: 443}},
		}},
		failingWebhook("policy", admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Namespace: "default", Name: "policy"}}))
	rest := []string{
		"AgentLeftOut/calico", "NoSignal/cilium", "AuditMode/tuned", "TaintReturns/kube-system/configmap/cilium-config", "WebhookDeadlock/pods.policy.example.com",
		"Ungated/default/cronjob/nightly", "Ungated/default/pod/waiting", "Ungated/networking/daemonset/calico-node", "Ungated/daemongate-system/deployment/daemongate",
	}
	s.preflightFinds(append(rest, "NoBrake", "UncoveredTaint/example.com/tuning"))
	s.preflightFinds(rest, "--taint=example.com/tuning=tuned", "--accept=NoBrake")
	s.cliSays("preflight", 1, ciliumTaint+" +cilium +node node", "Cure: Set operator.setNodeTaints=false", "skip agents .* default/deployment/policy")
}

func TestPreflightIsNotFooledByWhatOnlyLooksGated(t *testing.T) {
	s := newStory(t, cluster.Options{})
	s.installAgent(probed(build.Agent("kube-system/scanner")), "daemongate.io/agent=true")
	objects := s.installWith("routing: {enabled: true, wholeCluster: true}" + asViewer)
	s.create(build.Node("node").Label("pool", "a").Taint("example.com/starting", corev1.TaintEffectNoSchedule),
		deploymentOf(stockPod("payments").Label("name", "payments-operator"), 0), deploymentOf(stockPod("web"), 0))
	s.preflightFinds([]string{"UnknownTaints"}, "--selector=pool=a")
	s.cliSays("preflight", 1, "UnknownTaints: No start-up taint is known.* example.com/starting")
	flags := []string{"--selector=pool=a", "--taint=example.com/starting=declared", "--accept=Ungated/daemongate-system/deployment/daemongate"}
	s.preflightFinds([]string{"StartsAhead/default/deployment/payments", "Ungated/default/deployment/web"}, flags...)

	replica := build.Pod("daemongate-system/replica").Label("app.kubernetes.io/name", "daemongate").On("node")
	s.create(replica)
	config := find[corev1.ConfigMap](t, objects)
	require.NoError(t, cluster.Change(s.ctx, s.Client.CoreV1().ConfigMaps(config.Namespace), config.Name, func(c *corev1.ConfigMap) {
		c.Data = find[corev1.ConfigMap](t, render(t, "args: {stuckAfter: 1h}")).Data
	}))
	s.preflightFinds([]string{"StartsAhead/default/deployment/payments", "OtherArgs"}, flags...)
}

func TestPreflightSeesTheNodesThatAnAgentsSelectorLeavesOut(t *testing.T) {
	s := newStory(t, cluster.Options{})
	cilium := s.installAgent(probed(build.Agent("kube-system/cilium")))
	s.installWith("args: {agents: [{preset: cilium, nodeSelector: {matchLabels: {pool: a}}}]}" + asViewer)
	s.joinReady(build.Node("a").Label("pool", "a"), cilium)
	s.create(build.Node("b").Label("pool", "b"))
	s.preflightFinds([]string{"UncoveredTaint/" + ciliumTaint}, "--taint="+ciliumTaint)
	s.preflightFinds(nil, "--taint="+ciliumTaint, "--selector=pool=a")
}

func TestPreflightChecksAPoolThatIsScaledToZero(t *testing.T) {
	s := newStory(t, cluster.Options{})
	s.installAgent(probed(build.Agent("kube-system/cilium")))
	s.installWith(asViewer)
	s.addEmptyNodePool(ciliumTaint)
	s.create(deploymentOf(stockPod("batch").Select("pool", "batch"), 0), deploymentOf(stockPod("pinned").Select("pool", "fixed"), 0))
	s.preflightFinds([]string{"Ungated/default/deployment/batch"}, "--selector=pool=batch", "--accept=NoBrake")
	s.cliSays("preflight --selector=pool=batch --accept=NoBrake,Ungated/default/*", 0, "1 empty NodePool", ciliumTaint+" +cilium +NodePool batch")
	s.cliSays("preflight --selector=pool=unknown", 1, "Ungated/default/deployment/batch", "Ungated/default/deployment/pinned", "No node or NodePool matches")
}

// failingWebhook is asked about every new pod, and fails closed.
func failingWebhook(name string, backend admissionv1.WebhookClientConfig) *admissionv1.ValidatingWebhookConfiguration {
	return &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: name}, Webhooks: []admissionv1.ValidatingWebhook{{
		Name: "pods." + name + ".example.com", SideEffects: new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"}, ClientConfig: backend,
		Rules: []admissionv1.RuleWithOperations{{
			Operations: []admissionv1.OperationType{admissionv1.Create}, Rule: admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
		}},
	}}}
}
