package integration

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/dynamic"

	"github.com/daemongate/daemongate/test/cluster"
)

// runHelm runs a command of Helm's on the release "daemongate".
func (s *story) runHelm(command string, args ...string) {
	s.Helper()
	output, code := execute(s.T, helm, append([]string{command, "daemongate", "--kubeconfig", s.Kubeconfig, "--namespace=daemongate-system"}, args...)...)
	require.Zero(s, code, output)
}

// inventory lists the objects of every kind whose name starts with daemongate, as resource/name.
// It leaves out the namespace and Helm's record of the release.
func (s *story) inventory() (names []string) {
	s.Helper()
	served, err := s.Client.Discovery().ServerPreferredResources()
	require.NoError(s, err)
	resources, err := discovery.GroupVersionResources(discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"list", "delete"}}, served))
	require.NoError(s, err)
	client, err := dynamic.NewForConfig(s.Config)
	require.NoError(s, err)
	for resource := range resources {
		list, err := client.Resource(resource).List(s.ctx, metav1.ListOptions{})
		require.NoError(s, err)
		for _, object := range list.Items {
			if strings.HasPrefix(object.GetName(), "daemongate") && resource.Resource != "namespaces" {
				names = append(names, resource.Resource+"/"+object.GetName())
			}
		}
	}
	return names
}

func (s *story) installedPod() corev1.PodTemplateSpec {
	s.Helper()
	deployment, err := s.Client.AppsV1().Deployments("daemongate-system").Get(s.ctx, "daemongate", metav1.GetOptions{})
	require.NoError(s, err)
	return deployment.Spec.Template
}

func (s *story) installedData(configMap string) map[string]string {
	s.Helper()
	installed, err := s.Client.CoreV1().ConfigMaps("daemongate-system").Get(s.ctx, configMap, metav1.GetOptions{})
	require.NoError(s, err)
	return installed.Data
}

func TestHelmInstallsEverythingKeepsTheStatusAndLeavesNothing(t *testing.T) {
	s := newStory(t, cluster.Options{NoControllers: true, NoStockScheduler: true, NoKubelets: true})
	s.runHelm("install", chartPath(), "--create-namespace", "--values", writeFile(t, `
platform: GKE
commonLabels: {team: platform}
env: [{name: GOMAXPROCS, value: "2"}]
routing: {enabled: true, wholeCluster: true}
karpenter: {brake: true, replaceStuckNodes: true}
monitoring: {service: {enabled: true}, dashboard: {enabled: true}}
rbac:
  viewers: [{kind: Group, name: on-call}]
  metricsReaders: [{kind: ServiceAccount, name: prometheus, namespace: monitoring}]`))
	assert.Subset(t, s.inventory(), []string{
		"deployments/daemongate", "deployments/daemongate-controller", "resourcequotas/daemongate", "services/daemongate",
		"clusterrolebindings/daemongate-viewer", "mutatingadmissionpolicybindings/daemongate-routing",
	})

	s.kubectl("--namespace=daemongate-system", "patch", "configmap", "daemongate-status", "--type=merge", `--patch={"data": {"view": "published"}}`)
	s.runHelm("upgrade", chartPath(), "--reuse-values", "--set=commonLabels.team=other,hostNetwork=true,port=10359")
	assert.Equal(t, "other", s.installedPod().Labels["team"])
	assert.Equal(t, map[string]string{"view": "published"}, s.installedData("daemongate-status"))

	s.runHelm("uninstall")
	s.eventually(func(t *assert.CollectT) { assert.Empty(t, s.inventory()) })
}

func TestHelmUpgradesEachReleaseAndRollsBack(t *testing.T) {
	t.Parallel()
	for _, chart := range released(t, "chart") {
		release := filepath.Dir(chart)
		t.Run(filepath.Base(release), func(t *testing.T) { upgradeAndRollBack(t, chart, filepath.Join(release, "values", "every-value.yaml")) })
	}
}

func upgradeAndRollBack(t *testing.T, chart, values string) {
	s := newStory(t, cluster.Options{NoControllers: true, NoStockScheduler: true, NoKubelets: true})
	stored := []string{
		"--values", values, "--set=namespace.create=false",
		// This cluster has neither Kyverno nor the Prometheus Operator.
		"--set=routing.engine=MutatingAdmissionPolicy,monitoring.serviceMonitor.enabled=false,monitoring.rules.enabled=false",
	}
	s.runHelm("install", append([]string{chart, "--create-namespace"}, stored...)...)
	objects, pod, config := s.inventory(), s.installedPod(), s.installedData("daemongate")["config.yaml"]

	for _, flags := range [][]string{stored, {"--reuse-values"}} {
		s.runHelm("upgrade", append([]string{chartPath(), "--set=karpenter.brake=true"}, flags...)...)
		upgraded := s.inventory()
		assert.Subset(t, upgraded, objects)
		assert.Subset(t, upgraded, []string{"configmaps/daemongate-status", "clusterroles/daemongate-viewer", "deployments/daemongate-controller"})
		assert.Equal(t, pluginArgs(t, config), pluginArgs(t, s.installedData("daemongate")["config.yaml"]))
		assert.Equal(t, pod.Spec.SecurityContext, s.installedPod().Spec.SecurityContext)

		s.runHelm("rollback", "1")
		assert.ElementsMatch(t, objects, s.inventory())
		assert.Equal(t, pod, s.installedPod())
	}

	s.runHelm("uninstall")
	s.eventually(func(t *assert.CollectT) { assert.Empty(t, s.inventory()) })
}
