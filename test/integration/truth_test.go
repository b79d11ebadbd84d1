package integration

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

// installWith applies the chart, and runs one replica.
func (s *story) installWith(values string) manifests {
	s.Helper()
	objects := render(s.T, values)
	s.apply(objects)
	s.startReplica("", objects.named("daemongate"))
	s.metricIs(leading, 1)
	return objects
}

func (s *story) reboot(node string) {
	s.Helper()
	require.NoError(s, s.ChangeNodeStatus(s.ctx, node, func(n *corev1.Node) { n.Status.NodeInfo.BootID += "+" }))
}

// report has a kubelet whose clock is off by skew report on the DaemonSet's pod.
func (s *story) report(node string, ds *appsv1.DaemonSet, state build.State, skew time.Duration) {
	s.Helper()
	pod, err := s.AgentPod(s.ctx, node, ds)
	require.NoError(s, err)
	s.changeStatus(pod, func(pod *corev1.Pod) { build.SetStatus(pod, state, time.Now().Add(skew)) })
}

func (s *story) changeStatus(pod *corev1.Pod, change func(*corev1.Pod)) {
	s.Helper()
	pods := s.Client.CoreV1().Pods(pod.Namespace)
	s.eventually(func(t *assert.CollectT) {
		newest, err := pods.Get(s.ctx, pod.Name, metav1.GetOptions{})
		require.NoError(t, err)
		change(newest)
		_, err = pods.UpdateStatus(s.ctx, newest, metav1.UpdateOptions{})
		require.NoError(t, err)
	})
}

func decoded[T any](t require.TestingT, output string) (report T) {
	_, afterWarnings, _ := strings.Cut(output, "{")
	require.NoError(t, json.Unmarshal([]byte("{"+afterWarnings), &report), output)
	return report
}

func TestTheCLIKnowsOfARebootAndOfAnAgentsPast(t *testing.T) {
	s := newStory(t, cluster.Options{})
	cilium, cache := s.installAgent(build.Agent("kube-system/cilium")), s.installAgent(build.Agent("default/cache"))
	s.installWith("")
	s.joinReady(build.Node("node"), cilium)
	s.agentIs(build.Ready, "node", cache)
	s.agentIs(build.ProbeFailing, "node", cilium)
	web := build.Pod("web").Needs(cilium)
	s.cliSays("status", 0, `node +cilium +warming +\w+ +probe failing \(was ready\)`)
	s.create(web)
	s.cliSays("explain web", 1, "it was ready there, and has stopped being so", "See why it is no longer ready")
	s.agentIs(build.Ready, "node", cilium)
	s.isBound("node", web)

	s.reboot("node")
	s.metricIs(`daemongate_nodes{agent="cilium",state="warming"}`, 1)
	s.create(build.Pod("late").Needs(cilium), build.Pod("cached").HostNetwork().Annotate(requires, "default/cache"))
	s.cliSays("status", 0, `node +cilium +warming +\w+ +no report since the node restarted`, `node +default/cache +warming`, `1 +default/cached +waits because`)
	s.cliSays("explain late -o yaml", 1, "no report since the node restarted", "verdictsFrom: leader")
}

func TestALeftOverTaintIsNamedAndNoTimeIsInvented(t *testing.T) {
	t.Parallel()
	const driver, taint = "efs.csi.aws.com", "efs.csi.aws.com/agent-not-ready"
	for _, mode := range []string{"Enforce", "Audit"} {
		t.Run(mode, func(t *testing.T) {
			s := newStory(t, cluster.Options{})
			efs := s.installAgent(build.Agent("kube-system/efs-csi-node"))
			s.installWith("args: {mode: " + mode + "}")
			s.create(build.Node("node").Taint(taint, corev1.TaintEffectNoExecute), build.Pod("app").InlineCSI(driver))
			s.agentIs(build.Ready, "node", efs)
			s.cliSays("explain app", 1, "driver not registered.*the start-up taint "+taint+" keeps it off node")
			s.registerDriver("node", driver)
			s.cliSays("explain app", 1, "waits because the start-up taint "+taint, "kubectl taint node node "+taint+"-")
			s.cliSays("status node", 1, "in mode "+mode, `\+\ds +efs-csi pod Ready`, `unknown +- +efs-csi ready \(a CSINode does not say`, "node +"+taint)
		})
	}
}

func TestTheCLIFindsAnInstallationInAnotherNamespace(t *testing.T) {
	s := newStory(t, cluster.Options{})
	s.installAgent(build.Agent("kube-system/cilium"))
	output, code := helmTemplate(t, chartPath(), "{args: {stuckAfter: 1h}, routing: {enabled: true, whenDown: DefaultScheduler}}", "--namespace=platform", "--kube-version=1.36.0")
	require.Zero(t, code, output)
	objects, err := cluster.ParseManifests([]byte(output))
	require.NoError(t, err)
	s.apply(objects)
	s.cliSays("status", 1, "daemongate is DOWN.* -n platform ", "namespaces labelled daemongate.io/enabled=true, except platform, while a replica is Ready")
	s.cliSays("check", 0, "is valid")
}

func TestCheckTakesValuesAndTheConfigMap(t *testing.T) {
	t.Parallel()
	const values = "{args: {detect: true, agents: [{name: mine, csiDriver: d}]}, extraProfiles: [{schedulerName: plain}], plugins: {score: {disabled: [{name: ImageLocality}]}}}"
	objects := render(t, values)
	want, code := execute(t, cluster.CLI, "check", "-o=json", writeFile(t, find[corev1.ConfigMap](t, objects).Data["config.yaml"]))
	require.Zero(t, code, want)
	configMap, err := json.Marshal(find[corev1.ConfigMap](t, objects))
	require.NoError(t, err)
	for _, file := range []string{values, string(configMap), "daemongate: " + values, "USER-SUPPLIED VALUES:\n" + "args: {detect: true, agents: [{name: mine, csiDriver: d}]}"} {
		got, _ := execute(t, cluster.CLI, "check", "-o=json", writeFile(t, file))
		assert.JSONEq(t, want, got, file)
	}
	for file, cause := range map[string]string{
		"arg: {}": "'arg' not allowed", "args: {agents: [{preset: cillium}]}": `did you mean "cilium"`, "routing: {enabled: maybe}": "/routing/enabled",
		"args: {prepull: {namespace: pullers}}": "set prepull.enabled=true",
	} {
		got, code := execute(t, cluster.CLI, "check", writeFile(t, file))
		assert.Equal(t, 1, code)
		assert.Contains(t, got, cause)
	}
	for _, path := range slices.Concat(released(t, "values/*.yaml"), released(t, "chart/values.yaml"), []string{writeFile(t, "USER-SUPPLIED VALUES:\nnull\n"), example("values/own-agent.yaml")}) {
		output, code := execute(t, cluster.CLI, "check", path)
		assert.Zero(t, code, output)
	}
}

// Each pod fits one node alone, so the scheduler's answer for the pair is whether it binds the pod.
func TestTheCLIAgreesWithTheSchedulerOnGeneratedClusters(t *testing.T) {
	t.Parallel()
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			s, random := newStory(t, cluster.Options{}), rand.New(rand.NewPCG(seed, 0))
			agents := []*appsv1.DaemonSet{
				s.installAgent(build.Agent("kube-system/cni")), s.installAgent(build.Agent("kube-system/mesh").Select("mesh", "true")), s.installAgent(build.Agent("default/cache")),
			}
			afterStartup := []string{"Enforce", "Ignore", "Enforce"}[seed]
			s.installWith(`
args:
  stuckAfter: 4s
  agents:
    - {name: cni, daemonSets: [{namespace: kube-system, name: cni}], minReady: 1s, afterStartup: ` + afterStartup + `}
    - {name: mesh, daemonSets: [{namespace: kube-system, name: mesh}], nodes: All, pods: {selector: {matchLabels: {app: meshed}}}}
    - {preset: csi}`)
			var pods []build.PodBuilder
			var rebooted []string
			for i := range 10 {
				name := fmt.Sprint("node-", i)
				s.generateNode(random, name, agents)
				if random.IntN(4) == 0 {
					rebooted = append(rebooted, name)
				}
				on := func(kind string) build.PodBuilder {
					pod := build.Pod(kind+"-"+name).Select(corev1.LabelHostname, name)
					if afterStartup == "Ignore" {
						// The observer has no such rule.
						s.endsWaiting = true
						pod.Needs()
					}
					return pod
				}
				kinds := []build.PodBuilder{on("meshed").App("meshed"), on("cached").Annotate(requires, "default/cache"), on("disk").InlineCSI("disk.example.com")}
				pods = append(pods, on("plain"), kinds[random.IntN(len(kinds))])
			}
			for _, node := range rebooted {
				s.reboot(node)
			}
			for _, pod := range pods {
				s.create(pod)
			}
			s.eventuallyRuns(func(t *assert.CollectT) { s.compareWithScheduler(t, pods) })
		})
	}
}

func (s *story) generateNode(random *rand.Rand, name string, agents []*appsv1.DaemonSet) {
	meshed := random.IntN(3) > 0
	s.create(build.Node(name).Label("mesh", fmt.Sprint(meshed)), build.CSINode(name, []string{"disk.example.com", "other.example.com"}[random.IntN(2)]))
	skew := []time.Duration{0, time.Hour, -time.Hour}[random.IntN(3)]
	histories := [][]build.State{{build.Ready}, {build.Ready}, {build.ProbeFailing, build.Ready}, {build.Ready, build.ProbeFailing}, {build.CrashLoopBackOff}}
	for _, ds := range agents {
		for _, state := range histories[random.IntN(len(histories))] {
			if meshed || ds.Name != "mesh" {
				s.report(name, ds, state, skew)
			}
		}
	}
}

func (s *story) compareWithScheduler(t *assert.CollectT, pods []build.PodBuilder) {
	output, code := s.cli("status", "-o=json")
	status := decoded[struct {
		VerdictsFrom string
		Scheduler    struct{ PendingPods int }
		Agents       []struct {
			Name                  string
			Ready, Warming, Stuck float64
		}
		Nodes []struct {
			Name        string
			WaitingPods int
		}
		Waiting []struct{ Pods int }
	}](t, output)
	require.Equal(t, "leader", status.VerdictsFrom)
	assert.Equal(t, 1, code)
	metrics, err := s.scheduler.Metrics(s.ctx)
	require.NoError(t, err)
	for _, agent := range status.Agents {
		count := func(state string) float64 {
			return metrics[fmt.Sprintf(`daemongate_nodes{agent=%q,state=%q}`, agent.Name, state)]
		}
		require.Equal(t, []float64{count("ready"), count("warming"), count("stuck")}, []float64{agent.Ready, agent.Warming, agent.Stuck}, agent.Name)
	}
	pending := slices.DeleteFunc(slices.Clone(pods), func(pod build.PodBuilder) bool { return s.get(t, pod).Spec.NodeName != "" })
	want, got, explained := map[string]int{}, map[string]int{}, 0
	for _, pod := range pending {
		want[pod.Spec.NodeSelector[corev1.LabelHostname]]++
	}
	for _, node := range status.Nodes {
		if node.WaitingPods > 0 {
			got[node.Name] = node.WaitingPods
		}
	}
	for _, group := range status.Waiting {
		explained += group.Pods
	}
	require.Equal(t, want, got)
	require.Equal(t, []int{len(pending), len(pending)}, []int{status.Scheduler.PendingPods, explained})
	for _, pod := range pending {
		output, _ := s.cli("explain", pod.Name, "-o=json")
		explanation := decoded[struct {
			Reason, SchedulerMessage string
			Blockers                 []struct{ Agent string }
		}](t, output)
		require.Equal(t, "WaitsForAgent", explanation.Reason, output)
		require.NotEmpty(t, explanation.Blockers, output)
		// The message may name more: it is not written again during a hold.
		for _, b := range explanation.Blockers {
			require.Contains(t, explanation.SchedulerMessage, "agent "+b.Agent, output)
		}
	}
}

func TestTheCLIBlamesOnlyNodesAndAgentsThatThePodCouldUse(t *testing.T) {
	s := newStory(t, cluster.Options{Controllers: workloadControllers})
	cilium, ebs := s.installAgent(build.Agent("kube-system/cilium")), s.installAgent(build.Agent("kube-system/ebs-csi-node"))
	s.installWith("")
	s.join(build.Node("closed"), cilium, ebs)
	s.joinReady(build.Node("gpus").Taint("nvidia.com/gpu", corev1.TaintEffectNoSchedule), cilium)
	s.joinReady(build.Node("small").CPU("500m"), cilium)
	s.create(build.StorageClass("slow", "slow.example.com", false), build.Claim("data", new("slow")))
	s.create(build.DeviceClass("dra.example.com", "example.com/dra"), build.Devices("dra.example.com", "closed", 1), build.Pod("dra").Extended("example.com/dra"))
	s.create(build.Pod("gpu").Extended("example.com/gpu").Annotate("daemongate.io/requires", "ebs-csi"), build.Pod("huge").CPU("64"), build.Pod("provisioned").CPU("100m").Claim("data"),
		deploymentOf(build.Pod("web").CPU("1"), 2), deploymentOf(build.Pod("idle").Annotate("daemongate.io/require", "x"), 0))
	s.cliSays("explain gpu", 0, "would fit no node")
	s.cliSays("explain dra", 1, "waits because agent cilium")
	s.cliSays("explain huge", 0, "would fit no node")
	s.cliSays("explain provisioned", 0, "is being bound to small, and waits for its volume")
	s.cliSays("explain deploy/web", 1, "Deployment default/web has 2 pods, 2 of them without a node", "waits because agent cilium")
	s.cliSays("explain deployments.apps/idle", 0, "has no pod", "cilium +yes", `did you mean "daemongate.io/requires"`)
	s.cliSays("explain job/none", 2, `there is no job "none"`)
	s.cliSays("status", 0, `closed +cilium +warming .* 3\n`, `closed +ebs-csi +warming .* 0\n`)

	s.editConfigMap("args: {mode: Audit}")
	s.cliSays("status", 0, "has not taken effect", "running in mode Enforce")
	s.endsWaiting = true
}
