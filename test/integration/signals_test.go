package integration

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

func (s *story) installAgent(template build.PodBuilder, labels ...string) *appsv1.DaemonSet {
	s.Helper()
	if err := s.Create(s.ctx, build.Namespace(template.Namespace)); !apierrors.IsAlreadyExists(err) {
		require.NoError(s, err)
	}
	ds := template.DaemonSet(labels...)
	s.create(ds)
	return ds
}

func (s *story) registerDriver(node, driver string) {
	s.Helper()
	require.NoError(s, s.RegisterDriver(s.ctx, node, driver))
}

func example(name string) string { return filepath.Join(cluster.Root(), "manifests", "examples", name) }

func TestAProbeThatFailsForAPeerDoesNotCloseTheOnlyNode(t *testing.T) {
	s := newStory(t, cluster.Options{})
	calico := s.installAgent(build.Agent("kube-system/calico-node"))
	s.start(cluster.SchedulerOptions{})
	s.create(build.Node("node"))
	s.agentIs(build.Ready, "node", calico)
	s.metricIs(`daemongate_nodes{agent="calico",state="ready"}`, 1)
	s.agentIs(build.ProbeFailing, "node", calico)
	s.metricIs(`daemongate_nodes{agent="calico",state="warming"}`, 1)
	web := build.Pod("web").Needs()
	s.create(web)
	s.isBound("node", web)
	s.metricIs(`daemongate_unready_binds_total{agent="calico",reason="after_startup"}`, 1)
}

func TestAPodThatNamesADaemonSetWaitsForItsLateLabel(t *testing.T) {
	s := newStory(t, cluster.Options{})
	validator := s.installAgent(build.Agent("gpu-operator/nvidia-operator-validator").Select("validate", "true"))
	s.run("stuckAfter: 5s")
	const name = "gpu-operator/nvidia-operator-validator"
	monitor, lenient := build.Pod("monitor").Annotate(requires, name).Needs(validator), build.Pod("lenient").Annotate(requires, name+"?")
	s.create(build.Node("node"), monitor, lenient)
	s.isBound("node", lenient)
	s.waits(name+" does not run there", monitor)
	s.metricIs(`daemongate_waiting_pods{agent="(annotation)",reason="does_not_run"}`, 1)
	s.hasEvent("AgentDoesNotRun", "node", "Pod default/monitor waits")

	s.changeNode("node", func(n *corev1.Node) { n.Labels["validate"] = "true" })
	s.metricIs(`daemongate_waiting_pods{agent="(annotation)",reason="stuck"}`, 1)
	s.eventually(func(t *assert.CollectT) {
		assert.Contains(t, fmt.Sprint(s.events(t, "WaitingForDaemonSet", "node")), name)
	})
	s.agentIs(build.Ready, "node", validator)
	s.isBound("node", monitor)
}

func TestAnAgentThatIsLeftOutIsNamedAndCanBeRequired(t *testing.T) {
	s := newStory(t, cluster.Options{})
	dns := s.installAgent(build.Agent("kube-system/node-local-dns"))
	s.installAgents("networking/cilium", "kube-system/aws-node")
	s.start(cluster.SchedulerOptions{})
	s.logs("DaemonSet kube-system/node-local-dns is preset node-local-dns")
	s.logs("DaemonSet networking/cilium looks like preset cilium")
	s.cliSays("check --live "+writeFile(t, cluster.ConfigWithArgs("{}")), 0,
		`(?s)node-local-dns, which counts only if it is listed.*\n +agents:\n +- preset: node-local-dns`, `\{namespace: "networking", name: "cilium"\}`)

	s.join(build.Node("node"), dns)
	plain, annotated := build.Pod("plain"), build.Pod("annotated").Annotate(requires, "node-local-dns").Needs(dns)
	s.create(plain, annotated)
	s.waits("agent aws-node", plain)
	s.kubectl("delete", "daemonset", "-n", "kube-system", "aws-node")
	s.hasEvent("AgentGone", "aws-node", "no pod waits for it")
	s.isBound("node", plain)
	s.waits("kube-system/node-local-dns is warming", annotated)
	s.agentIs(build.Ready, "node", dns)
	s.isBound("node", annotated)
}

func TestADriverWithoutItsProviderIsNotReady(t *testing.T) {
	const driverName = "secrets-store.csi.k8s.io"
	s := newStory(t, cluster.Options{})
	driver := s.installAgent(build.Agent("aws-secrets-manager/secrets-store-csi-driver"), "app=secrets-store-csi-driver")
	provider := s.installAgent(build.Agent("aws-secrets-manager/provider").TolerateNone(), "app=secrets-store-csi-driver-provider-aws")
	s.start(cluster.SchedulerOptions{})
	s.create(build.Node("node").Taint("team", corev1.TaintEffectNoSchedule))
	s.agentIs(build.Ready, "node", driver)
	s.registerDriver("node", driverName)
	app := build.Pod("app").TolerateAll().InlineCSI(driverName).Needs(driver, provider)
	s.create(app)
	s.waits("agent secrets-store lacks its provider (aws-secrets-manager/provider does not run there)", app)
	s.metricIs(`daemongate_waiting_pods{agent="secrets-store",reason="does_not_run"}`, 1)
	s.metricIs(`daemongate_excluded_nodes{agent="secrets-store"}`, 1)
	s.untaint("node")
	s.agentIs(build.Ready, "node", provider)
	s.isBound("node", app)
}

func TestAWaitForADriverWithNoPresetHasAnEvent(t *testing.T) {
	const driver = "disk.example.com"
	s := newStory(t, cluster.Options{})
	s.start(cluster.SchedulerOptions{})
	app := build.Pod("app").InlineCSI(driver)
	s.create(build.CSINode("node"), build.Node("node"), app)
	s.waits(driver+": driver not registered", app)
	s.eventually(func(t *assert.CollectT) {
		assert.Contains(t, fmt.Sprint(s.events(t, "WaitingForDriver", "node")), driver)
	})
	s.registerDriver("node", driver)
	s.isBound("node", app)
}

func TestOneAgentIsAuditedWhileTheRestAreEnforced(t *testing.T) {
	s := newStory(t, cluster.Options{})
	cilium, trial := s.installAgent(build.Agent("kube-system/cilium")), s.installAgent(build.Agent("infra/trial"))
	declared := s.installAgent(build.Agent("infra/scanner"), "daemongate.io/agent=true")
	s.run("{detect: true, agentNamespaces: [infra], agents: [{name: trial, mode: Audit, daemonSets: [{namespace: infra, name: trial}]}]}")
	s.join(build.Node("new"), cilium, trial, declared)
	web := build.Pod("web").Needs(cilium, declared)
	s.create(web)
	s.waits("agent cilium", web)
	s.waits("agent declared is warming (infra/scanner", web)
	s.agentIs(build.Ready, "new", cilium, declared)
	s.isBound("new", web)
	s.hasEvent("WouldWait", "web", "agent trial is warming")
	s.metricIs(`daemongate_unready_binds_total{agent="trial",reason="audit"}`, 1)
}

func TestRecipeGPUPool(t *testing.T) {
	s := newStory(t, cluster.Options{})
	validator := s.installAgent(build.Agent("gpu-operator/nvidia-operator-validator").Select("validate", "true"))
	s.runExample("gpu-pool.yaml")
	training, web := build.Pod("training").Select("pool", "gpu").Needs(validator), build.Pod("web").Select("pool", "cpu")
	s.create(build.Node("gpu").Label("pool", "gpu"), build.Node("cpu").Label("pool", "cpu"), training, web)
	s.isBound("cpu", web)
	s.waits("does not select the node yet", training)
	s.changeNode("gpu", func(n *corev1.Node) { n.Labels["validate"] = "true" })
	s.agentIs(build.Ready, "gpu", validator)
	s.isBound("gpu", training)
}

func TestRecipesWithNoDaemonSet(t *testing.T) {
	t.Parallel()
	for file, recipe := range map[string]struct {
		cause string
		start func(*story)
	}{
		"node-condition.yaml": {"KernelDeadlock=False: condition not met", func(s *story) {
			require.NoError(s, s.ChangeNodeStatus(s.ctx, "new", func(n *corev1.Node) {
				n.Status.Conditions = append(n.Status.Conditions, corev1.NodeCondition{Type: "KernelDeadlock", Status: corev1.ConditionFalse, LastTransitionTime: metav1.Now()})
			}))
		}},
		"run-once-setup.yaml": {"readyWhen.expression is not true", func(s *story) {
			s.changeNode("new", func(n *corev1.Node) { n.Labels["example.com/setup"] = "done" })
		}},
		"static-pod.yaml": {"kube-system/*{app=static-proxy}: no pod", func(s *story) { s.create(build.Pod("kube-system/proxy-new").App("static-proxy").On("new")) }},
	} {
		t.Run(file, func(t *testing.T) {
			s := newStory(t, cluster.Options{})
			s.runExample(file)
			web := build.Pod("web")
			s.create(build.Node("new"), web)
			s.waits(recipe.cause, web)
			s.cliSays("status -o name --config "+example(file), 0, "^node/new\n$")
			recipe.start(s)
			s.isBound("new", web)
			output, _ := s.cli("status", "-o", "name", "--config", example(file))
			assert.Empty(t, output)
		})
	}
}

// installAgents takes namespace/name, and creates the namespaces that are missing.
func (s *story) installAgents(names ...string) (sets []*appsv1.DaemonSet) {
	s.Helper()
	for _, name := range names {
		sets = append(sets, s.installAgent(linuxAgent(name)))
	}
	return sets
}
