package integration

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

// execute runs one of our programs to its end, with no cluster but the one that the args name.
func execute(t *testing.T, target string, args ...string) (output string, exitCode int) {
	t.Helper()
	binary, err := cluster.Binary(t.Context(), target)
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), binary, args...)
	cmd.Dir = t.TempDir()
	cmd.Env = []string{"HOME=" + cmd.Dir}
	out, err := cmd.CombinedOutput()
	require.NotNil(t, cmd.ProcessState, "%v", err)
	return string(out), cmd.ProcessState.ExitCode()
}

func writeFile(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.yaml")
	require.NoError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestBadArgsStopStartUpAtOnceWithTheirPath(t *testing.T) {
	output, code := execute(t, cluster.Daemongate, "--config", writeFile(t, cluster.ConfigWithArgs("holdTimout: 1m")))
	assert.Equal(t, 1, code)
	assert.Contains(t, output, `profiles[0].pluginConfig[0].args.holdTimout`)
	assert.Contains(t, output, `did you mean "holdTimeout"?`)
	assert.Equal(t, 1, strings.Count(output, "\n"), output)
}

func TestVersionGivesOursAndKubernetes(t *testing.T) {
	output, code := execute(t, cluster.Daemongate, "--version")
	assert.Zero(t, code)
	assert.Regexp(t, `^daemongate v\d+\.\d+\.\d+\S*, Kubernetes v1\.37\.3`, output)
}

func TestEveryFlagOfKubeSchedulerIsThere(t *testing.T) {
	t.Parallel()
	stock, _ := execute(t, cluster.StockScheduler, "--help")
	ours, _ := execute(t, cluster.Daemongate, "--help")
	flags := 0
	for line := range strings.Lines(stock) {
		if fields := strings.Fields(line); strings.HasPrefix(line, "      --") {
			flags++
			assert.Contains(t, ours, " "+fields[0]+" ")
		}
	}
	assert.Greater(t, flags, 40)
}

func TestWithNoConfigItServesDaemongateUnderItsOwnLease(t *testing.T) {
	s := newStory(t, cluster.Options{})
	meta := metav1.ObjectMeta{Namespace: "kube-system", Name: "lease"}
	cilium := build.Agent("kube-system/cilium").DaemonSet()
	s.create(cilium,
		&rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{{APIGroups: []string{"coordination.k8s.io", ""}, Resources: []string{"leases", "configmaps"}, Verbs: []string{"*"}}}},
		&rbacv1.RoleBinding{ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: meta.Name}, Subjects: []rbacv1.Subject{{Kind: "User", Name: cluster.DaemongateUser}}})
	s.start(cluster.SchedulerOptions{LeaderElect: true})
	s.join(build.Node("new"), cilium)
	pod := build.Pod("web").Needs(cilium)
	s.create(pod)
	s.waits("agent cilium", pod)
	s.agentIs(build.Ready, "new", cilium)
	s.isBound("new", pod)

	_, err := s.Client.CoordinationV1().Leases("kube-system").Get(s.ctx, "daemongate", metav1.GetOptions{})
	require.NoError(t, err)
	assert.NotContains(t, s.scheduler.Log(), "NominatedNodeNameForExpectation")
}

func TestFurtherProfilesRunBesideOurs(t *testing.T) {
	s, cni := newStory(t, cluster.Options{}), cniDaemonSet()
	s.create(cni)
	s.start(cluster.SchedulerOptions{
		Flags: []string{"--logging-format=json"},
		Config: cluster.ConfigWithArgs(cniArgs) + `
  - schedulerName: plain
  - schedulerName: filtering
    plugins: {multiPoint: {enabled: [{name: AgentReadiness}]}}
    pluginConfig:
      - name: AgentReadiness
        args: {holdTimeout: 0s, agents: [{name: cni, daemonSets: [{namespace: kube-system, name: cni}]}]}`,
	})
	s.join(build.Node("new"), cni)
	gated, filtered, plain := build.Pod("gated").Needs(cni), build.Pod("filtered").Scheduler("filtering"), build.Pod("plain").Scheduler("plain")
	s.create(gated, filtered, plain)
	s.isBound("new", plain)
	s.waits("agent cni", gated, filtered)
	s.metricIs("daemongate_parked_pods", 2)
	s.logs("No pod will be held in Permit")

	s.agentIs(build.Ready, "new", cni)
	s.isBound("new", gated, filtered)
	s.logs(`"msg":"Found agent"`)
}

func TestTurningNominationsOnGetsAWarning(t *testing.T) {
	s, cni := newStory(t, cluster.Options{}), cniDaemonSet()
	s.create(cni)
	s.start(cluster.SchedulerOptions{Config: cluster.ConfigWithArgs(cniArgs), Flags: []string{"--feature-gates=NominatedNodeNameForExpectation=true"}})
	s.logs("Warning: the feature gate NominatedNodeNameForExpectation is on")
	s.join(build.Node("new"), cni)
	pod := build.Pod("web").Needs(cni)
	s.create(pod)
	s.eventually(func(t *assert.CollectT) { assert.Equal(t, "new", s.get(t, pod).Status.NominatedNodeName) })
	s.agentIs(build.Ready, "new", cni)
	s.isBound("new", pod)
}

func TestAnOlderAPIServerIsRefused(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"major": "1", "minor": "33", "gitVersion": "v1.33.5"}`)
	}))
	defer server.Close()
	output, code := execute(t, cluster.Daemongate, "--master", server.URL)
	assert.Equal(t, 1, code)
	assert.Contains(t, output, "the API server is Kubernetes 1.33, but daemongate needs 1.34 or later")
}

func TestTheManualsExampleOfAnOwnBuildIsTheOneThatIsTested(t *testing.T) {
	const example = "app.NewSchedulerCommand(app.WithPlugin(agentreadiness.Name, agentreadiness.New))"
	assert.Contains(t, readFile(t, "docs", "tasks", "own-build.md"), example)
	assert.Contains(t, readFile(t, "test", "ownbuild", "main.go"), example)
}
