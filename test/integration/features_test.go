package integration

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	schedulingv1beta1 "k8s.io/api/scheduling/v1beta1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

var withGangs = []string{"--feature-gates=GenericWorkload=true", "--runtime-config=scheduling.k8s.io/v1beta1=true"}

func (s *story) gang(name string, size int32, member build.PodBuilder) []build.PodBuilder {
	s.create(&schedulingv1beta1.PodGroup{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: name},
		Spec: schedulingv1beta1.PodGroupSpec{
			SchedulingPolicy: schedulingv1beta1.PodGroupSchedulingPolicy{Gang: &schedulingv1beta1.GangSchedulingPolicy{MinCount: size}},
		},
	})
	member.Name, member.Spec.SchedulingGroup = name, &corev1.PodSchedulingGroup{PodGroupName: &name}
	return s.replicas(int(size), member)
}

func TestANativeGangIsGatedWhole(t *testing.T) {
	gatesAGangWhole(newStory(t, cluster.Options{APIServerArgs: withGangs}))
}

func gatesAGangWhole(s *story) {
	cni := cniDaemonSet()
	s.create(cni)
	s.run(cniArgs)
	s.joinReady(build.Node("ready"), cni)
	members := s.gang("job", 3, build.Pod("").CPU("2").Needs(cni))
	s.waits("", members...)

	s.join(build.Node("new"), cni)
	s.eventually(func(t *assert.CollectT) {
		var messages []string
		for _, member := range members {
			messages = append(messages, messageOf(t, s.get(t, member)))
		}
		assert.Contains(t, strings.Join(messages, "\n"), "agent cni is warming")
	})
	s.agentIs(build.Ready, "new", cni)
	s.eventually(func(t *assert.CollectT) { assert.Zero(t, s.countOn(t, "", members)) })
}

func TestTolerationsThatCompareCountForAgentsAndPods(t *testing.T) {
	s := newStory(t, cluster.Options{APIServerArgs: []string{"--feature-gates=TaintTolerationComparisonOperators=true"}, NoControllers: true, NoStockScheduler: true})
	aboveOne := func(p *corev1.Pod) {
		p.Spec.Tolerations = []corev1.Toleration{{Key: "tier", Operator: corev1.TolerationOpGt, Value: "1"}}
	}
	cni, node, pod := build.Agent("kube-system/cni").With(aboveOne).DaemonSet(), build.Node("new").Taint("tier", corev1.TaintEffectNoSchedule), build.Pod("web").With(aboveOne)
	node.Spec.Taints[0].Value = "5"
	s.create(cni)
	s.run(cniArgs)
	s.create(node, pod)
	s.waits("agent cni is warming", pod)

	stored, err := s.Client.AppsV1().DaemonSets(cni.Namespace).Get(s.ctx, cni.Name, metav1.GetOptions{})
	require.NoError(t, err)
	s.create(build.DaemonPod(stored, "new"))
	s.agentIs(build.Ready, "new", cni)
	s.isBound("new", pod)
}

func TestReplicasRestartOneAtATimeAfterAClusterUpgrade(t *testing.T) {
	s := newStory(t, cluster.Options{APIServerArgs: []string{"--emulated-version=1.36"}, NoControllers: true, NoStockScheduler: true})
	// The Lease outlasts the API server's restart.
	options := cluster.SchedulerOptions{LeaderElect: true, Config: cluster.ConfigWithArgs("") +
		"leaderElection: {resourceNamespace: daemongate-system, leaseDuration: 100s, renewDeadline: 90s, retryPeriod: 1s}"}
	old := []*cluster.Server{s.start(options), s.start(options)}
	s.logs(`emulating="1.36"`)
	running := func() []*cluster.Server { return slices.DeleteFunc(slices.Clone(old), (*cluster.Server).Exited) }

	// An API server refuses requests while it starts.
	s.rightRevoked = true
	require.NoError(t, s.RestartAPIServer(s.ctx, withGangs...))
	require.Eventually(t, func() bool { return len(running()) < 2 }, 2*patience, poll)
	require.Never(t, func() bool { return len(running()) == 0 }, 12*time.Second, poll, "the other must wait until this one is back")
	s.start(options)
	s.logs(`"GenericWorkload"`)
	s.eventually(func(t *assert.CollectT) { assert.Empty(t, running()) })

	s.create(build.Node("node"))
	s.isBound("node", s.gang("fits", 2, build.Pod("").CPU("1"))...)
	s.waits("", s.gang("too-large", 3, build.Pod("").CPU("1"))...)
}

func TestPreflightNamesWhatRoutedPodsWouldLose(t *testing.T) {
	s := newStory(t, cluster.Options{APIServerArgs: withGangs, NoStockScheduler: true})
	objects := render(t, wholeCluster+"\nextraFlags: [--feature-gates=GenericWorkload=false]")
	s.apply(objects)
	s.startReplica(cluster.UnderTest(), objects)
	stock := build.Pod("kube-system/kube-scheduler").Label("component", "kube-scheduler").On("node")
	stock.Spec.Containers[0].Command = []string{"kube-scheduler", "--config=/etc/kubernetes/own.yaml"}
	s.create(build.Node("node"), stock)
	s.gang("job", 1, build.Pod("").CPU("64"))
	s.eventuallyRuns(func(t *assert.CollectT) {
		output, _ := execute(s.T, cluster.CLI, "preflight", "--kubeconfig", s.Kubeconfig)
		assert.Contains(t, output, "job-0: It uses a PodGroup, which daemongate ignores here")
		assert.Contains(t, output, "OwnSchedulerConfig")
	})
}
