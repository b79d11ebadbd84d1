package integration

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

const (
	rejected  = "daemongate_configuration_rejected"
	misspelt  = "{name: mine, daemonSets: [{namespace: kube-system, name: cilum}]}"
	lookedFor = "it looks for kube-system/cilum"
)

// badValues are refused with words that match these patterns.
var badValues = map[string]string{
	"args: {agents: [{preset: cilum}]}":                                        `did you mean \W+cilium`,
	`args: {agents: [{preset: cilium, pods: {expression: "pod.spec.("}}]}`:     "does not compile",
	"args: {agents: [" + misspelt + "]}":                                       lookedFor,
	"args: {agents: [{name: tuned, readyWhen: {conditions: [{type: Tund}]}}]}": "readyWhen holds on no node",
	"plugins: {multiPoint: {enabled: [{name: NodeResorcesFit}]}}":              `NodeResorcesFit\W+ does not exist`,
}

// runInstalled starts a replica from the installed ConfigMap, in place of the last one, and waits until it has recorded what it runs.
func (s *story) runInstalled() {
	s.Helper()
	if s.scheduler != nil {
		s.scheduler.Kill()
		s.kubectl("delete", "lease", "daemongate", "-n", "daemongate-system")
	}
	s.start(cluster.SchedulerOptions{Config: s.installedData("daemongate")["config.yaml"], LeaderElect: true})
	s.cliSays("status -o yaml", 0, "verdictsFrom: leader")
}

func TestABadUpgradeFailsAndNamesTheCause(t *testing.T) {
	s := newStory(t, cluster.Options{Controllers: append([]string{"job-controller", "garbage-collector-controller"}, workloadControllers...)})
	cilium := s.installAgent(build.Agent("kube-system/cilium"))
	s.create(build.Node("node"))
	s.agentIs(build.Ready, "node", cilium)
	s.runHelm("install", chartPath(), "--create-namespace", "--wait")
	installed := s.installedData("daemongate")
	upgrade := func(values string) (string, int) {
		return execute(t, helm, "upgrade", "daemongate", chartPath(), "--kubeconfig", s.Kubeconfig, "-n", "daemongate-system", "--values", writeFile(t, values))
	}

	// The first has only the ConfigMap to go by, as after release 0.2.0.
	output, code := upgrade("args: {agents: [" + misspelt + "]}")
	assert.NotZero(t, code)
	assert.Contains(t, output, lookedFor)
	s.runInstalled()
	for values, cause := range badValues {
		output, code := upgrade(values)
		assert.NotZero(t, code, values)
		assert.Regexp(t, cause, output)
		assert.Equal(t, installed, s.installedData("daemongate"))
	}

	output, code = upgrade("args: {agents: [{name: later, allowMissing: true, daemonSets: [{namespace: kube-system, name: later}]}]}")
	require.Zero(t, code, output)
	assert.Contains(t, s.installedData("daemongate")["config.yaml"], "later")
	s.eventually(func(t *assert.CollectT) {
		assert.Empty(t, slices.DeleteFunc(s.inventory(), func(name string) bool {
			return strings.HasPrefix(name, "events/") || !strings.Contains(name, "/daemongate-check")
		}))
	})
}

func TestARestartKeepsTheRunningConfigurationWhenTheConfigMapIsBad(t *testing.T) {
	s := newStory(t, cluster.Options{})
	cilium := s.installAgent(build.Agent("kube-system/cilium"))
	objects := render(t, "karpenter: {brake: false}")
	s.apply(objects)
	s.create(build.Node("node"))
	s.agentIs(build.Ready, "node", cilium)
	s.runInstalled()
	s.metricIs(rejected, 0)

	for i, values := range []string{"args: {agents: [{preset: cilum}]}", "args: {agents: [" + misspelt + "]}", "plugins: {multiPoint: {enabled: [{name: NodeResorcesFit}]}}"} {
		bad := s.editConfigMap(values)
		s.runInstalled()
		s.metricIs(rejected, 1)
		s.isBound("node", s.replicas(1, build.Pod(fmt.Sprint("web", i)).Needs(cilium))...)
		s.cliSays("status", 0, "has not taken effect, so this goes by the configuration that is running: .*"+badValues[values], `cilium +1 +0`)
		s.cliSays(fmt.Sprintf("explain web%d-0", i), 0, "has not taken effect")
		if i == 0 {
			controller := find[appsv1.Deployment](t, objects.named("daemongate-controller"))
			process, err := s.StartController(s.ctx, &corev1.Pod{ObjectMeta: controller.ObjectMeta, Spec: controller.Spec.Template.Spec}, bad)
			require.NoError(t, err)
			s.isReady(process)
		}
	}
}

func TestARollbackGetsThroughAlthoughItsAgentIsGone(t *testing.T) {
	const values = "args: {agents: [{name: cni, daemonSets: [{namespace: kube-system}]}]}"
	s := newStory(t, cluster.Options{NoControllers: true, NoStockScheduler: true})
	s.create(cniDaemonSet())
	s.apply(render(t, values))
	s.runInstalled()
	s.editConfigMap("")
	s.runInstalled()
	s.kubectl("delete", "daemonset", "cni", "-n", "kube-system")

	s.start(cluster.SchedulerOptions{Config: s.editConfigMap(values), LeaderElect: true})
	s.logs("Agent is missing")
	assert.NotContains(t, s.scheduler.Log(), "rejected")
}

// editConfigMap goes around the chart's check, and returns the configuration.
func (s *story) editConfigMap(values string) string {
	s.Helper()
	data := find[corev1.ConfigMap](s.T, render(s.T, values)).Data
	require.NoError(s, cluster.Change(s.ctx, s.Client.CoreV1().ConfigMaps("daemongate-system"), "daemongate", func(c *corev1.ConfigMap) { c.Data = data }))
	return data["config.yaml"]
}
