package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
	"github.com/daemongate/daemongate/test/observer"
)

func (s *story) cli(args ...string) (output string, exitCode int) {
	s.Helper()
	return execute(s.T, cluster.CLI, append([]string{"--kubeconfig", s.Kubeconfig}, args...)...)
}

// cliSays waits until a command ends with the exit code, and its output matches each pattern.
func (s *story) cliSays(command string, exitCode int, patterns ...string) {
	s.Helper()
	s.eventuallyRuns(func(t *assert.CollectT) {
		output, code := s.cli(strings.Fields(command)...)
		assert.Equal(t, exitCode, code, output)
		assert.NotContains(t, output, "\x1b")
		for _, pattern := range patterns {
			assert.Regexp(t, pattern, output)
		}
	})
}

type auditJSON struct {
	Findings []struct {
		Namespace, Kind, Name string
		Pods                  []struct {
			Name       string
			GapSeconds int
		}
	}
	CannotTell []struct{ Pods []string }
	Commands   []string
}

func (s *story) audit() (report auditJSON, early []string) {
	s.Helper()
	output, code := s.cli("audit", "-A", "-o", "json")
	_, afterWarnings, _ := strings.Cut(output, "{")
	require.NoError(s, json.Unmarshal([]byte("{"+afterWarnings), &report), output)
	for _, finding := range report.Findings {
		for _, pod := range finding.Pods {
			early = append(early, finding.Namespace+"/"+pod.Name)
			assert.Positive(s, pod.GapSeconds)
		}
	}
	require.Equal(s, min(len(early), 1), code)
	return report, early
}

func (s *story) areRunning(namespace string, count int) {
	s.Helper()
	s.eventually(func(t *assert.CollectT) {
		running := 0
		for _, pod := range s.pods(t, namespace) {
			if pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil {
				running++
			}
		}
		assert.Equal(t, count, running)
	})
	// Kubernetes' timestamps are in whole seconds, and what comes next must have a later one.
	time.Sleep(time.Second)
}

func TestAuditFindsExactlyThePodsThatWereBoundEarly(t *testing.T) {
	s := newStory(t, cluster.Options{Controllers: workloadControllers})
	cilium := build.Agent("kube-system/cilium").DaemonSet()
	s.create(cilium)
	s.start(cluster.SchedulerOptions{})
	s.join(build.Node("new"), cilium)
	stock := func(name string) build.PodBuilder { return build.Pod(name).Scheduler(corev1.DefaultSchedulerName) }
	s.create(deploymentOf(stock("shop").Needs(cilium), 2), stock("bare").Needs(cilium), stock("on-host").HostNetwork(), build.Pod("gated").Needs(cilium))
	s.areRunning("default", 4)
	s.agentIs(build.Ready, "new", cilium)
	s.areRunning("default", 5)
	s.create(stock("late").Needs(cilium))
	s.areRunning("default", 6)

	var observed []string
	for _, b := range observer.Early(s.observer.Bindings(corev1.DefaultSchedulerName)) {
		observed = append(observed, b.Pod)
	}
	report, early := s.audit()
	require.Len(t, observed, 3)
	assert.ElementsMatch(t, observed, early)
	assert.Empty(t, report.CannotTell)
	s.cliSays("audit", 1, "presets are detected", "3 of 6 running pods", `deployment/shop +shop-\S+ +new +cilium +\d+s`, "restart them yourself: default/bare")

	// The printed commands mend the Deployment, and touch nothing else.
	s.shell(strings.Join(report.Commands, " &&\n"))
	s.areRunning("default", 6)
	_, early = s.audit()
	assert.Equal(t, []string{"default/bare"}, early)

	s.agentIs(build.CrashLoopBackOff, "new", cilium)
	s.agentIs(build.Ready, "new", cilium)
	report, early = s.audit()
	assert.Empty(t, early, "after the agent's restart, older pods are no findings")
	require.Len(t, report.CannotTell, 1)
	assert.Len(t, report.CannotTell[0].Pods, 5)
}

func TestAuditSaysWhatItCouldNotCheckAndWhatItWillNotDelete(t *testing.T) {
	s, cni := newStory(t, cluster.Options{}), cniDaemonSet()
	s.create(cni)
	s.join(build.Node("new"), cni)
	s.create(build.Pod("step").On("new").InlineCSI("disk.example.com").With(func(p *corev1.Pod) {
		p.OwnerReferences = []metav1.OwnerReference{{APIVersion: "example.com/v1", Kind: "Workflow", Name: "build", UID: "1", Controller: new(true)}}
	}))
	s.areRunning("default", 1)
	config := writeFile(t, cluster.ConfigWithArgs(`
agents:
  - {name: cni, daemonSets: [{namespace: kube-system, name: cni}]}
  - {name: typo, daemonSets: [{namespace: kube-system, name: cnii}]}
  - {name: disks, csiDriver: disk.example.com}`))
	s.cliSays("audit --config "+config, 1, "restart them yourself: default/step", `typo +1 +the agent has no pod`, `disks +1 +the agent names no DaemonSet`)
}

// shell runs a script with our programs on the PATH.
func (s *story) shell(script string, env ...string) string {
	s.Helper()
	for _, target := range []string{cluster.CLI, cluster.Kubectl} {
		_, err := cluster.Binary(s.ctx, target)
		require.NoError(s, err)
	}
	bin := filepath.Join(cluster.Root(), "bin")
	cmd := exec.CommandContext(s.ctx, "sh", "-euc", script)
	cmd.Env = append([]string{"HOME=" + s.Dir, fmt.Sprintf("PATH=%s:%s/tools:%s", bin, bin, os.Getenv("PATH"))}, env...)
	output, err := cmd.CombinedOutput()
	require.NoError(s, err, string(output))
	return string(output)
}

func TestExplainAndStatusSayWhyAPodWaits(t *testing.T) {
	s := newStory(t, cluster.Options{})
	cilium := build.Agent("kube-system/cilium").DaemonSet()
	s.create(cilium)
	objects := render(t, "{args: {stuckAfter: 5s}, leaderElection: {leaseDuration: 8s, renewDeadline: 7s, retryPeriod: 1s}}")
	s.apply(objects)
	s.startReplica("", objects)
	s.joinReady(build.Node("good").Label("pool", "good"), cilium)
	s.cliSays("status", 0, `cilium +1 +0 +0 +0 +kube-system/cilium`, "No node waits", "is running in mode Enforce", "Routed to it: nothing")
	s.cliSays("status good", 0, `(?s)\+0s +registered.* Ready.* cilium ready`)

	s.create(build.Node("bad").Label("pool", "bad"))
	s.agentIs(build.CrashLoopBackOff, "bad", cilium)
	s.create(build.Pod("web").Select("pool", "bad").Needs(cilium), build.Pod("huge").CPU("100"), build.Pod("typo").Annotate(requires, "\x1b[2J"),
		build.Pod("theirs").Scheduler("volcano"), build.Pod("fine").HostNetwork().Select("pool", "good"))
	s.cliSays("explain web", 1, "waits because agent cilium is stuck", `cilium +yes +pods.expression is true`,
		`bad +cilium +stuck +\w+ +CrashLoopBackOff`, `kubectl logs -n kube-system cilium-\w+ .*--previous`)
	s.cliSays("explain pod/huge", 0, "would fit no node even if that were empty", "Insufficient cpu")
	s.cliSays("explain typo", 1, regexp.QuoteMeta(`unknown agent "\x1b[2J"`))
	s.cliSays("explain theirs", 0, "names the scheduler volcano")
	s.cliSays("explain fine -o yaml", 0, "reason: Bound", "needed: false", "source: installed")
	s.cliSays("explain absent", 2, `^error: there is no pod "absent" in namespace "default"; name its namespace with -n\n$`)

	s.cliSays("status", 1, `cilium +1 +0 +1`, `bad +cilium +stuck +\w+ +CrashLoopBackOff +cilium-\w+ +1\n`)
	s.cliSays("status --stuck -o name", 1, "^node/bad\n$")
	s.cliSays("status good", 0)

	// A dead node is closed too, but it is not why this pod waits.
	dead := build.Node("dead").Taint(corev1.TaintNodeUnreachable, corev1.TaintEffectNoSchedule)
	dead.Status.Conditions[0].Status = corev1.ConditionUnknown
	s.create(dead, build.Pod("vast").CPU("200"))
	s.cliSays("explain vast", 0, "would fit no node even if that were empty", "Insufficient cpu")
	s.join(build.Node("young").Label("pool", "young"), cilium)
	s.changeNode("dead", func(n *corev1.Node) { n.Labels["pool"] = "young" })
	s.create(build.Pod("held").Select("pool", "young").Needs(cilium))
	s.cliSays("explain held", 1, `dead +cilium +stuck`, `waits because agent cilium is \w+ \(kube-system/cilium: `)
	output, _ := s.cli("explain", "web", "--config", filepath.Join(cluster.Root(), "manifests/examples/cilium-karpenter.yaml"))
	assert.NotContains(t, output, "no Lease")
	assert.Contains(t, s.shell("kubectl-daemongate __complete explain t", "KUBECONFIG="+s.Kubeconfig), "theirs\ntypo\n:")
	s.cliSays("check --live "+filepath.Join(cluster.Root(), "manifests/examples/vpc-cni.yaml"), 1, "agent aws-node matches nothing")
	s.cliSays("check --live "+filepath.Join(cluster.Root(), "manifests/examples/cilium-karpenter.yaml"), 0, `cilium +false +- +1 +kube-system/cilium`)
	s.cliSays("status --config "+filepath.Join(cluster.Root(), "manifests/examples/vpc-cni.yaml"), 1, "No DaemonSet matches kube-system/aws-node")

	watch, err := s.Cluster.Run(s.ctx, "watch", cluster.CLI, "--kubeconfig", s.Kubeconfig, "status", "--watch")
	require.NoError(t, err)
	s.eventually(func(t *assert.CollectT) { assert.Contains(t, watch.Log(), "CrashLoopBackOff") })
	s.scheduler.Kill()
	s.agentIs(build.ImagePullBackOff, "bad", cilium)
	s.eventually(func(t *assert.CollectT) { assert.Contains(t, watch.Log(), "ImagePullBackOff") })
	s.cliSays("explain web", 1, "daemongate is not running")
	s.cliSays("status good", 1, "daemongate is DOWN", "goes by the objects' timestamps")
}

func TestAUserWithFewRightsGetsWhatCanBeKnown(t *testing.T) {
	s := newStory(t, cluster.Options{})
	cilium := build.Agent("kube-system/cilium").DaemonSet()
	s.create(cilium, build.Namespace("shop"))
	s.start(cluster.SchedulerOptions{})
	s.join(build.Node("new"), cilium)
	s.areRunning("kube-system", 1)
	waiting := build.Pod("shop/web").Needs(cilium)
	s.create(waiting, build.Pod("shop/early").Scheduler(corev1.DefaultSchedulerName), build.Pod("hidden").Scheduler(corev1.DefaultSchedulerName))
	s.waits("agent cilium", waiting)
	s.areRunning("shop", 1)
	allow := func(namespace string) {
		s.kubectl("create", "role", "read", "-n", namespace, "--verb=get,list", "--resource=pods,daemonsets")
		s.kubectl("create", "rolebinding", "read", "-n", namespace, "--role=read", "--user=tenant")
	}

	s.cliSays("--as tenant explain web -n shop", 2, `^error: .* cannot get resource "pods" .*; ask your administrator for that right\n$`)
	s.cliSays("--as tenant audit -A", 2, `^error: you may not list pods across namespaces; .*\n$`)
	allow("shop")
	s.cliSays("--as tenant status", 2, `^error: you may not list nodes; .*\n$`)
	s.cliSays("--as tenant audit", 2, `^error: you may not list pods in namespace "default"; .*\n$`)
	s.cliSays("--as tenant explain web -n shop", 1, "you may not list daemonsets in ", "your rights hide the rest", "agent cilium is warming")
	s.cliSays("--as tenant audit -n shop", 2, "nothing is known of these agents: .*cilium", "nothing was checked")
	s.cliSays("--as tenant check --live "+example("audit.yaml"), 2, "nothing was checked")
	s.cliSays("--as tenant preflight", 2, "preflight must see everything")

	huge := build.Pod("shop/huge").CPU("100")
	s.create(huge)
	s.waits("agent cilium", huge)
	s.cliSays("--as tenant explain huge -n shop", 0, "nothing to do with agents")

	allow("kube-system")
	s.cliSays("--as tenant audit -A -n shop", 1, "you may not list nodes", "you may not list pods in", `1 of 2 running pods`, `shop +pod/early`)
}

func TestAWildcardAgentWhosePodsAreHiddenIsNotCalledStuck(t *testing.T) {
	s, cni := newStory(t, cluster.Options{}), cniDaemonSet()
	s.create(cni, build.Node("node"), build.Pod("web").On("node"))
	s.agentIs(build.Ready, "node", cni)
	s.kubectl("create", "clusterrole", "read", "--verb=list", "--resource=nodes,daemonsets")
	s.kubectl("create", "clusterrolebinding", "read", "--clusterrole=read", "--user=tenant")
	s.kubectl("create", "role", "read", "--verb=get", "--resource=pods")
	s.kubectl("create", "rolebinding", "read", "--role=read", "--user=tenant")
	s.cliSays("--as tenant explain web --config "+filepath.Join(cluster.Root(), "manifests/examples/all-daemonsets.yaml"), 2,
		"nothing is known of these agents: .*daemonsets")
}

func TestCheckIsOfflineAndHasTheSchedulersOwnErrors(t *testing.T) {
	bad := writeFile(t, cluster.ConfigWithArgs("agents: [{preset: cillium}]"))
	output, code := execute(t, cluster.CLI, "check", bad)
	scheduler, _ := execute(t, cluster.Daemongate, "--config", bad)
	assert.Equal(t, 1, code)
	assert.Contains(t, output, strings.TrimPrefix(scheduler, "Error: "+bad+": "))

	output, code = execute(t, cluster.CLI, "check", "-o", "json", writeFile(t, cluster.ConfigWithArgs("detect: false"+cniArgs)))
	assert.Zero(t, code)
	assert.JSONEq(t, `{"valid": true, "errors": [], "warnings": [],
		"agents": [{"profile": "daemongate", "name": "cni", "optional": false, "wanted": "kube-system/cni"}]}`, output)
}

func TestAnErrorIsOneLineThatSaysWhatToDo(t *testing.T) {
	for command, want := range map[string]string{
		"status --server https://127.0.0.1:1 --token x": "cannot reach the cluster",
		"status --kubeconfig absent":                    "check --kubeconfig",
		"check absent.yaml":                             "give the path",
		"explain":                                       "usage: kubectl daemongate explain .POD",
		"audit -o name":                                 "use one of json, yaml",
		"statsu":                                        "status",
	} {
		output, code := execute(t, cluster.CLI, strings.Fields(command)...)
		assert.Equal(t, 2, code, command)
		assert.Regexp(t, "^error: .*"+want+".*\n$", output)
	}
}

func TestTheExampleJobReplacesOnlyNodesThatNeverCameUpAndStopsIfThatFails(t *testing.T) {
	s := newStory(t, cluster.Options{})
	s.apply(render(t, "args: {stuckAfter: 1s, agents: [{name: disk, csiDriver: disk.example.com}]}"))
	objects := shipped(t, "examples/jobs/replace-stuck-nodes.yaml")
	s.apply(objects)
	job := find[batchv1.CronJob](t, objects)
	require.True(t, *job.Spec.Suspend)
	pod := job.Spec.JobTemplate.Spec.Template.Spec
	token, err := s.Token(s.ctx, job.Namespace, pod.ServiceAccountName)
	require.NoError(t, err)
	kubeconfig, err := s.WriteKubeconfig(token, "")
	require.NoError(t, err)
	var env []string
	for _, variable := range pod.Containers[0].Env {
		env = append(env, variable.Name+"="+variable.Value)
	}
	runLeaves := func(says string, want ...string) {
		t.Helper()
		output := s.shell("trap 'echo status $?; exit 0' EXIT\n"+pod.Containers[0].Args[0], append(env, "KUBECONFIG="+kubeconfig, "CONFIRM_SECONDS=0")...)
		assert.NotContains(t, output, "warning")
		assert.Regexp(t, says, output)
		nodes, err := s.Client.CoreV1().Nodes().List(s.ctx, metav1.ListOptions{})
		require.NoError(t, err)
		var names []string
		for _, node := range nodes.Items {
			names = append(names, node.Name)
		}
		require.Equal(t, want, names)
	}
	scaled := func(name string) build.NodeBuilder { return build.Node(name).Label("example.com/autoscaled", "true") }
	s.create(build.Node("a-fixed"), scaled("b-serving"), scaled("c"), scaled("d"), build.Pod("web").On("b-serving"))
	s.cliSays("status --stuck", 1, "b-serving +never came up +1 +no: it runs 1 workload pod", "d +never came up +0 +no: agent disk works on no other node")
	runLeaves("No stuck node is replaceable.\nstatus 0", "a-fixed", "b-serving", "c", "d")

	s.create(build.Node("good"))
	require.NoError(t, s.RegisterDriver(s.ctx, "good", "disk.example.com"))
	runLeaves(`"c" deleted\nstatus 0`, "a-fixed", "b-serving", "d", "good")
	s.create(scaled("new"))
	runLeaves("not been followed by new nodes.*\nstatus 1", "a-fixed", "b-serving", "d", "good", "new")
	require.NoError(t, s.RegisterDriver(s.ctx, "new", "disk.example.com"))
	runLeaves(`"d" deleted`, "a-fixed", "b-serving", "good", "new")
	runLeaves("No stuck node is replaceable", "a-fixed", "b-serving", "good", "new")
}
