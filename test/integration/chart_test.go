package integration

import (
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/test/cluster"
)

const helm = "bin/tools/helm"

type manifests []*unstructured.Unstructured

func chartPath() string { return filepath.Join(cluster.Root(), "manifests", "chart") }

func helmTemplate(t *testing.T, chart, values string, flags ...string) (output string, exitCode int) {
	t.Helper()
	return execute(t, helm, append([]string{
		"template", "daemongate", chart, "--namespace=daemongate-system", "--no-hooks", "--set=namespace.create=true", "--values", writeFile(t, values),
	}, flags...)...)
}

func render(t *testing.T, values string) manifests {
	t.Helper()
	return renderChart(t, chartPath(), values)
}

func renderChart(t *testing.T, chart, values string, flags ...string) manifests {
	t.Helper()
	output, code := helmTemplate(t, chart, values, flags...)
	require.Zero(t, code, output)
	objects, err := cluster.ParseManifests([]byte(output))
	require.NoError(t, err)
	return objects
}

func shipped(t *testing.T, name string) manifests {
	t.Helper()
	objects, err := cluster.ReadManifests(filepath.Join("manifests", name))
	require.NoError(t, err)
	return objects
}

// named returns the objects of one name.
func (m manifests) named(name string) manifests {
	return slices.DeleteFunc(slices.Clone(m), func(o *unstructured.Unstructured) bool { return o.GetName() != name })
}

// find returns the scheduler's object of T's kind, or else the first.
func find[T corev1.ConfigMap | corev1.Service | appsv1.Deployment | batchv1.CronJob | corev1.Secret | rbacv1.Role | rbacv1.RoleBinding | rbacv1.ClusterRoleBinding](t *testing.T, objects manifests) *T {
	t.Helper()
	var typed T
	objects = append(objects.named("daemongate"), objects...)
	i := slices.IndexFunc(objects, func(o *unstructured.Unstructured) bool { return o.GetKind() == reflect.TypeFor[T]().Name() })
	require.GreaterOrEqual(t, i, 0)
	require.NoError(t, runtime.DefaultUnstructuredConverter.FromUnstructured(objects[i].Object, &typed))
	return &typed
}

func TestThePlainManifestsAreWhatTheChartRenders(t *testing.T) {
	binary, err := cluster.Binary(t.Context(), helm)
	require.NoError(t, err)
	dir := t.TempDir()
	output, err := exec.CommandContext(t.Context(), filepath.Join(cluster.Root(), "hack", "render.sh"), binary, dir).CombinedOutput()
	require.NoError(t, err, string(output))
	for _, name := range []string{"install.yaml", "prepull.yaml", "routing.yaml", "routing-whole-cluster.yaml", "routing-kyverno.yaml", "kubeadm/install.yaml", "kubeadm/daemongate.yaml"} {
		want, err := os.ReadFile(filepath.Join(dir, name))
		require.NoError(t, err)
		assert.Equal(t, string(want), readFile(t, "manifests", name), "run 'make manifests'")
	}

	kustomized, code := execute(t, cluster.Kubectl, "kustomize", filepath.Join(cluster.Root(), "manifests"))
	require.Zero(t, code, kustomized)
	objects, err := cluster.ParseManifests([]byte(kustomized))
	require.NoError(t, err)
	assert.ElementsMatch(t, shipped(t, "install.yaml"), objects)
}

func TestAChangeToTheConfigurationRestartsThePods(t *testing.T) {
	template := func(values string) corev1.PodTemplateSpec {
		return find[appsv1.Deployment](t, render(t, values)).Spec.Template
	}
	assert.NotEqual(t, template(""), template("args: {mode: Audit}"))
	assert.Equal(t, template(""), template("replicas: 3"))
}

func TestBadValuesAreRefused(t *testing.T) {
	for values, want := range map[string]string{
		"routing: {enable: true}":                                               "enable",
		`routing: {enabled: "false"}`:                                           "/routing/enabled",
		"args: {holdTimeout: 120}":                                              "/args/holdTimeout",
		"args: {agents: []}":                                                    "/args/agents",
		"args: {agents: [{presets: cilium}]}":                                   "presets",
		"args: {agents: [{daemonSets: [{}]}]}":                                  "namespace",
		"args: {prepull: {namespace: pullers}}":                                 "set prepull.enabled=true",
		"image: {digest: latest}":                                               "/image/digest",
		"platform: gke":                                                         "/platform",
		"commonLabels: {team: 7}":                                               "/commonLabels/team",
		"env: [{name: GOMAXPROCS, value: 2}]":                                   "/env/0/value",
		"port: 443":                                                             "/port",
		"rbac: {viewers: [{name: on-call}]}":                                    "kind",
		"rbac: {operators: [{name: on-call}]}":                                  "kind",
		"monitoring: {rules: {runbookURL: wiki}}":                               "/monitoring/rules/runbookURL",
		"routing: {whenDown: Stock}":                                            "/routing/whenDown",
		"routing: {enabled: true, engine: Kyverno, wholeCluster: true}":         "need routing.engine=MutatingAdmissionPolicy",
		"routing: {enabled: true, engine: Kyverno, whenDown: DefaultScheduler}": "need routing.engine=MutatingAdmissionPolicy",
		"routing: {enabled: true} # before 1.36":                                "routing.engine=Kyverno",
	} {
		output, code := helmTemplate(t, chartPath(), values, "--kube-version=1.35.2-eks-1")
		assert.NotZero(t, code, values)
		assert.Contains(t, output, want)
	}
}

func TestAListOfExcludedNamespacesThatDoesNotDoWhatItSeemsToGetsAWarning(t *testing.T) {
	for routing, want := range map[string]string{
		"excludeNamespaces: [shop]":                           "has no effect without routing.allNamespaces",
		"allNamespaces: true, excludeNamespaces: [shop]":      "these are routed: kube-system, calico-system",
		"allNamespaces: true, extraExcludeNamespaces: [shop]": "",
		"wholeCluster: true, excludeNamespaces: [shop]":       "",
		"allNamespaces: false":                                "",
	} {
		output, code := helmTemplate(t, chartPath(), "routing: {enabled: true, "+routing+"}")
		require.Zero(t, code, output)
		assert.Equal(t, want != "", strings.Contains(output, "WARNING"), routing)
		assert.Contains(t, output, want)
	}
}

func TestOnlyGKEGetsAQuotaForThePriorityClass(t *testing.T) {
	for flags, want := range map[string]bool{
		"--kube-version=v1.35.1-gke.100":                      true,
		"--kube-version=v1.35.1":                              false,
		"--set=platform=GKE":                                  true,
		"--kube-version=v1.35.1-gke.100 --set=platform=Other": false,
		// As Argo CD calls Helm.
		"--kube-version=1.35 --api-versions=networking.gke.io/v1": true,
	} {
		output, code := helmTemplate(t, chartPath(), "", strings.Fields(flags)...)
		require.Zero(t, code, output)
		assert.Equal(t, want, strings.Contains(output, "kind: ResourceQuota"), flags)
	}
}

func TestTheChartRefusesAnOldKubernetesButNoProvidersSuffix(t *testing.T) {
	for version, refused := range map[string]bool{"v1.33.9": true, "v1.34.0-eks-1a2b3c": false, "v1.34.1+k3s1": false} {
		output, code := helmTemplate(t, chartPath(), "", "--kube-version="+version)
		assert.Equal(t, refused, code != 0, version)
		assert.Equal(t, refused, strings.Contains(output, "kubeVersion"), version)
	}
}

// renderBoth returns the Deployments of the scheduler and of the controller.
func renderBoth(t *testing.T, values string, flags ...string) []*appsv1.Deployment {
	t.Helper()
	objects := renderChart(t, chartPath(), values, flags...)
	return []*appsv1.Deployment{
		find[appsv1.Deployment](t, objects.named("daemongate")), find[appsv1.Deployment](t, objects.named("daemongate-controller")),
	}
}

func TestOnlyOpenShiftChoosesOurUserID(t *testing.T) {
	for flag, want := range map[string]*int64{
		"--api-versions=security.openshift.io/v1": nil,
		"--set=platform=OpenShift":                nil,
		"--kube-version=v1.35.1":                  new(int64(65532)),
	} {
		for _, deployment := range renderBoth(t, "", flag) {
			security := deployment.Spec.Template.Spec.SecurityContext
			assert.Equal(t, want, security.RunAsUser, flag)
			assert.Equal(t, want, security.RunAsGroup, flag)
			assert.True(t, *security.RunAsNonRoot, flag)
		}
	}
}

func TestEnvAndSecurityContextsAreAddedToOurs(t *testing.T) {
	for _, deployment := range renderBoth(t, `
env: [{name: NOTE, value: "{{ fail }}: #"}]
podSecurityContext: {runAsUser: 1000680000, runAsGroup: null}
securityContext: {readOnlyRootFilesystem: false}`) {
		pod := deployment.Spec.Template.Spec
		assert.Equal(t, &corev1.PodSecurityContext{
			RunAsUser: new(int64(1000680000)), RunAsNonRoot: new(true),
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		}, pod.SecurityContext)
		assert.False(t, *pod.Containers[0].SecurityContext.ReadOnlyRootFilesystem)
		assert.False(t, *pod.Containers[0].SecurityContext.AllowPrivilegeEscalation)
		assert.Contains(t, pod.Containers[0].Env, corev1.EnvVar{Name: "NOTE", Value: "{{ fail }}: #"})
	}
}

func TestCommonLabelsAreOnEverythingAndInNoSelector(t *testing.T) {
	const labels = `commonLabels: {team: "{{ .Values }}", code: "007", release: common, app.kubernetes.io/name: other}`
	want := map[string]string{"team": "{{ .Values }}", "code": "007"}
	for _, object := range render(t, labels+`
platform: GKE
routing: {enabled: true, wholeCluster: true}
karpenter: {brake: true, replaceStuckNodes: true}
rbac: {viewers: [{kind: Group, name: on-call}], operators: [{kind: Group, name: sre}]}
monitoring: {service: {enabled: true}, serviceMonitor: {enabled: true, labels: {release: p}}, rules: {enabled: true}, dashboard: {enabled: true}}`) {
		kind := object.GetKind()
		assert.Subset(t, object.GetLabels(), want, kind)
		assert.Contains(t, object.GetLabels()["app.kubernetes.io/name"], "daemongate", kind)
		assert.Equal(t, strings.HasSuffix(kind, "Monitor"), object.GetLabels()["release"] == "p", kind)
		// A pod template may have them. No other part of a spec does.
		unstructured.RemoveNestedField(object.Object, "spec", "template", "metadata")
		spec, err := json.Marshal(object.Object["spec"])
		require.NoError(t, err)
		assert.NotContains(t, string(spec), `"team"`, kind)
	}
	for _, deployment := range renderBoth(t, labels) {
		assert.Subset(t, deployment.Spec.Template.Labels, want)
		assert.Subset(t, deployment.Spec.Template.Labels, deployment.Spec.Selector.MatchLabels)
	}
}

func TestOnTheHostsNetworkPortsCanMoveAndAnUpgradeNeedsNoSpareNode(t *testing.T) {
	const values = "{hostNetwork: true, port: 10359, controller: {port: 10360}, monitoring: {service: {enabled: true}}}"
	objects := renderChart(t, chartPath(), values, "--set=karpenter.brake=true")
	for name, want := range map[string]struct {
		flag string
		port int32
	}{"daemongate": {"--secure-port=10359", 10359}, "daemongate-controller": {"--listen=:10360", 10360}} {
		deployment, service := find[appsv1.Deployment](t, objects.named(name)), find[corev1.Service](t, objects.named(name))
		pod := deployment.Spec.Template.Spec
		assert.True(t, pod.HostNetwork)
		assert.Equal(t, corev1.DNSDefault, pod.DNSPolicy)
		assert.Contains(t, pod.Containers[0].Args, want.flag)
		assert.Equal(t, want.port, pod.Containers[0].Ports[0].ContainerPort)
		assert.Equal(t, want.port, service.Spec.Ports[0].Port)
		assert.Equal(t, deployment.Spec.Selector.MatchLabels, service.Spec.Selector)
		assert.Equal(t, 1, deployment.Spec.Strategy.RollingUpdate.MaxUnavailable.IntValue())
	}
	assert.Equal(t, "privileged", objects.named("daemongate-system")[0].GetLabels()["pod-security.kubernetes.io/enforce"])
	for _, deployment := range renderBoth(t, values, "--set=dnsPolicy=ClusterFirstWithHostNet") {
		assert.Equal(t, corev1.DNSClusterFirstWithHostNet, deployment.Spec.Template.Spec.DNSPolicy)
	}
}

func TestAsASubchartItRendersTheSameOrNothing(t *testing.T) {
	parent := t.TempDir()
	require.NoError(t, os.CopyFS(filepath.Join(parent, "charts", "daemongate"), os.DirFS(chartPath())))
	require.NoError(t, os.WriteFile(filepath.Join(parent, "Chart.yaml"), []byte(`
apiVersion: v2
name: platform
version: 1.0.0
appVersion: other
dependencies: [{name: daemongate, version: ">=0.0.0-0", alias: gate, condition: gate.enabled}]`), 0o600))

	assert.ElementsMatch(t, render(t, "monitoring: {dashboard: {enabled: true}}"), renderChart(t, parent, `
global: {region: north}
gate: {enabled: true, namespace: {create: true}, monitoring: {dashboard: {enabled: true}}}`))
	assert.Empty(t, renderChart(t, parent, "gate: {enabled: false}"))
}

func TestOperatorsMayWriteOnlyTheOverridesAndAreViewers(t *testing.T) {
	onOverrides := func(verbs ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"configmaps"}, ResourceNames: []string{"daemongate-overrides"}, Verbs: verbs}
	}
	objects := render(t, "rbac: {viewers: [{kind: Group, name: dev}], operators: [{kind: Group, name: sre}]}")
	dev, sre := rbacv1.Subject{Kind: "Group", Name: "dev"}, rbacv1.Subject{Kind: "Group", Name: "sre"}

	assert.Empty(t, objects.named("daemongate-overrides"), "an upgrade must leave the overrides alone")
	assert.Equal(t, []rbacv1.PolicyRule{onOverrides("get", "patch", "create")}, find[rbacv1.Role](t, objects.named("daemongate-operator")).Rules)
	assert.Equal(t, []rbacv1.Subject{sre}, find[rbacv1.RoleBinding](t, objects.named("daemongate-operator")).Subjects)
	assert.Equal(t, []rbacv1.Subject{dev, sre}, find[rbacv1.ClusterRoleBinding](t, objects.named("daemongate-viewer")).Subjects)
	for _, name := range []string{"daemongate", "daemongate-controller"} {
		assert.Contains(t, find[rbacv1.Role](t, objects.named(name)).Rules, onOverrides("get", "list", "watch"), name)
	}
}

func TestOnlyTheServiceMonitorGetsAToken(t *testing.T) {
	assert.Empty(t, render(t, "monitoring: {service: {enabled: true}}").named("daemongate-scraper"))

	const values = "monitoring: {serviceMonitor: {enabled: true}}"
	scraper := render(t, values).named("daemongate-scraper")
	assert.Equal(t, "daemongate-scraper", find[corev1.Secret](t, scraper).Annotations[corev1.ServiceAccountNameKey])
	assert.Equal(t, "daemongate-metrics-reader", find[rbacv1.ClusterRoleBinding](t, scraper).RoleRef.Name)
	output, _ := helmTemplate(t, chartPath(), values)
	assert.Contains(t, output, "credentials: {name: daemongate-scraper, key: token}")
	assert.NotContains(t, output, "bearerTokenFile")
}

func TestEachAlertLinksToTheRunbook(t *testing.T) {
	for value, want := range map[string]string{
		"null":                           "https://github.com/daemongate/daemongate/blob/main/docs/tasks/troubleshooting.md",
		"https://wiki.example.com/gates": "https://wiki.example.com/gates",
	} {
		output, code := helmTemplate(t, chartPath(), "monitoring: {rules: {enabled: true, runbookURL: "+value+"}}")
		require.Zero(t, code, output)
		require.Contains(t, output, "- alert: ")
		assert.Equal(t, strings.Count(output, "- alert: "), strings.Count(output, `runbook_url: "`+want+"#daemongate"), value)
	}
}

func TestTheSchemaKnowsEveryArg(t *testing.T) {
	type object struct{ Properties map[string]json.RawMessage }
	var schema struct {
		Properties  struct{ Args object }
		Definitions struct{ Agent, DaemonSetMatch object }
	}
	require.NoError(t, json.Unmarshal([]byte(readFile(t, "manifests", "chart", "values.schema.json")), &schema))
	var pods object
	require.NoError(t, json.Unmarshal(schema.Definitions.Agent.Properties["pods"], &pods))
	for goType, described := range map[reflect.Type]object{
		reflect.TypeFor[config.Args](): schema.Properties.Args, reflect.TypeFor[config.Agent](): schema.Definitions.Agent,
		reflect.TypeFor[config.DaemonSetMatch](): schema.Definitions.DaemonSetMatch, reflect.TypeFor[config.PodMatch](): pods,
	} {
		var names []string
		for field := range goType.Fields() {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "-" {
				names = append(names, name)
			}
		}
		assert.ElementsMatch(t, names, slices.Collect(maps.Keys(described.Properties)), goType)
	}
}

func TestValuesReachTheSchedulerAsTheyWereTyped(t *testing.T) {
	objects := render(t, `
image: {repository: example.com/daemongate, digest: "sha256:`+strings.Repeat("a", 64)+`"}
podLabels: {app.kubernetes.io/name: other, team: "{{ .Values }}"}
extraProfiles: [{schedulerName: plain}]
args:
  agents:
    - name: all
      daemonSets: [{namespace: "*"}]
      pods:
        selector: {matchLabels: {mesh: "on"}}
        expression: "pod.metadata.name != '{{ fail }}: #'"
monitoring: {serviceMonitor: {enabled: true, labels: {release: p}}, rules: {enabled: true}, dashboard: {enabled: true}}`)
	template := find[appsv1.Deployment](t, objects).Spec.Template
	assert.Equal(t, "example.com/daemongate@sha256:"+strings.Repeat("a", 64), template.Spec.Containers[0].Image)
	assert.Subset(t, template.Labels, map[string]string{"app.kubernetes.io/name": "daemongate", "team": "{{ .Values }}"})

	config := loaded(t, find[corev1.ConfigMap](t, objects).Data["config.yaml"])
	for _, want := range []string{"schedulerName: plain", `mesh: "on"`, "{{ fail }}: #"} {
		assert.Contains(t, config, want)
	}
}

func TestKyvernoGetsTheSameRulesAndNoTemplates(t *testing.T) {
	spec := func(name string) map[string]json.RawMessage {
		data, err := shipped(t, name)[0].MarshalJSON()
		require.NoError(t, err)
		var policy struct{ Spec map[string]json.RawMessage }
		require.NoError(t, json.Unmarshal(data, &policy))
		return policy.Spec
	}
	native, kyverno := spec("routing.yaml"), spec("routing-kyverno.yaml")
	assert.JSONEq(t, `{"podControllers": {"controllers": []}}`, string(kyverno["autogen"]))
	delete(kyverno, "autogen")
	delete(native, "reinvocationPolicy")
	assert.Equal(t, native, kyverno)
}
