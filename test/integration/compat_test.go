//go:build compat

package integration

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

func storyOn134(t *testing.T, flags ...string) *story {
	t.Helper()
	s := newStory(t, cluster.Options{APIServer: filepath.Join(cluster.Root(), "bin", "tools", "k8s134", "bin", "kube-apiserver"), APIServerArgs: flags})
	server, err := s.Client.Discovery().ServerVersion()
	require.NoError(t, err)
	require.Equal(t, "34", server.Minor)
	return s
}

func TestTheShippedManifestsGatePodsOn134(t *testing.T) {
	s := storyOn134(t)
	cilium := build.Agent("kube-system/cilium").DaemonSet()
	s.create(cilium)
	s.install(shipped(t, "install.yaml"))
	s.logs(`emulating="1.34"`)
	s.join(build.Node("new"), cilium)
	pods := s.replicas(3, build.Pod("web").Needs(cilium))
	s.holds(3)
	s.waits("agent cilium", pods...)
	s.agentIs(build.Ready, "new", cilium)
	s.isBound("new", pods...)
}

func TestTheChartRoutesWithTheBetaPolicyOn134(t *testing.T) {
	s := storyOn134(t, "--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true")
	output, code := s.helmInstall(wholeCluster)
	require.Zero(t, code, output)
	replica := s.pretendReplica()
	s.routes("kube-system", "daemongate")
	assert.Equal(t, "true", s.admitted(t, unrouted("kube-system")).Annotations["daemongate.io/bootstrap"])
	s.deletePod(replica)
	s.routes("kube-system", corev1.DefaultSchedulerName)
}

func TestTheChartNamesKyvernoWithoutTheBetaPolicyOn134(t *testing.T) {
	output, code := storyOn134(t).helmInstall(wholeCluster)
	assert.NotZero(t, code)
	assert.Contains(t, output, "routing.engine=Kyverno")
	assert.Contains(t, output, "kubectl daemongate init")
}

func TestTheValuesOfInitInstallWithoutTheBetaPolicyOn134(t *testing.T) {
	s := storyOn134(t)
	values := s.initValues("routing:\n  enabled: false", "schedulerName: daemongate")
	output, code := s.helmInstall(values)
	require.Zero(t, code, output)

	s.addCRD("policies.kyverno.io", "MutatingPolicy", "mutatingpolicies")
	values = s.initValues("engine: Kyverno", "allNamespaces: true")
	s.runHelm("upgrade", chartPath(), "--values", writeFile(t, values))
	s.kubectl("get", "mutatingpolicies.policies.kyverno.io", "daemongate-routing")
}

func (s *story) helmInstall(values string) (output string, exitCode int) {
	return execute(s.T, helm, "install", "daemongate", chartPath(), "--kubeconfig", s.Kubeconfig,
		"--namespace=daemongate-system", "--create-namespace", "--values", writeFile(s.T, values))
}

// Just enough of the SIG's CRDs for its plugins to watch.
const sigCRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: PLURAL.scheduling.x-k8s.io}
spec:
  group: scheduling.x-k8s.io
  scope: Namespaced
  names: {kind: KIND, plural: PLURAL}
  versions:
    - {name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}`

func TestAPodGroupIsBoundWholeAndOnlyOnceItsAgentsAreReadyOn134(t *testing.T) {
	s := storyOn134(t)
	for _, kind := range []string{"PodGroup", "ElasticQuota"} {
		s.kubectl("create", "-f", writeFile(t, strings.NewReplacer("KIND", kind, "PLURAL", strings.ToLower(kind)+"s").Replace(sigCRD)))
	}
	s.kubectl("wait", "--for=condition=Established", "crd", "--all")
	s.kubectl("create", "-f", writeFile(t, "{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: PodGroup, metadata: {name: job}, spec: {minMember: 2}}"))
	cilium := build.Agent("kube-system/cilium").DaemonSet()
	objects := render(t, readFile(t, "manifests", "examples", "values", "sig.yaml"))
	s.create(cilium)
	s.apply(objects)
	s.startReplica("bin/daemongate-scheduler-sig", objects)
	s.metricIs(leading, 1)

	member := func(node string) build.PodBuilder {
		return build.Pod(node).Label("scheduling.x-k8s.io/pod-group", "job").Select(corev1.LabelHostname, node).Needs(cilium)
	}
	first, second := member("a"), member("b")
	s.joinReady(build.Node("a"), cilium)
	s.join(build.Node("b"), cilium)

	// No scheduler takes this member, so the first waits in Coscheduling's Permit when its node closes.
	absent := member("absent").Scheduler("nobody")
	s.create(absent, first)
	s.eventually(func(t *assert.CollectT) {
		assert.InDelta(t, 1, s.metric(`scheduler_goroutines{operation="binding"}`), 0)
	})
	s.agentIs(build.CrashLoopBackOff, "a", cilium)
	s.waits("agent cilium is warming", first)

	s.deletePod(absent)
	s.create(second)
	s.waits("agent cilium", second)
	s.agentIs(build.Ready, "b", cilium)
	lone := build.Pod("lone").Needs(cilium)
	s.create(lone)
	s.isBound("b", lone)
	require.Empty(t, s.get(t, second).Spec.NodeName, "the gang was bound in part")

	s.agentIs(build.Ready, "a", cilium)
	s.isBound("a", first)
	s.isBound("b", second)
}

func TestTheBrakeOn134(t *testing.T) { storyOn134(t).checkBrake() }
