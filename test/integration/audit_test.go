package integration

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

func stockPod(name string) build.PodBuilder {
	return build.Pod(name).Scheduler(corev1.DefaultSchedulerName)
}

func TestAuditSparesAPodThatHasItsAddressAndFindsOneThatHasNone(t *testing.T) {
	s := newStory(t, cluster.Options{})
	awsNode := s.installAgent(build.Agent("kube-system/aws-node"))
	s.join(build.Node("new"), awsNode)
	stuck := stockPod("stuck").On("new").Annotate(build.ReadyAfterAnnotation, build.Manual)
	s.create(stockPod("web"), stuck)
	s.changeStatus(stuck.Pod, func(pod *corev1.Pod) {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReadyToStartContainers, Status: corev1.ConditionFalse, LastTransitionTime: metav1.Now()}}
	})
	s.areRunning("default", 1)
	s.cliSays("audit", 1, "No finding among 1 running pod", `default +stuck +new +aws-node\n`, "Mend the agent")
	s.agentIs(build.Ready, "new", awsNode)
	s.cliSays("audit", 0, "No finding among 1 running pod, for aws-node.\n$")
}

func TestAuditDoesNotCryWolfWhenAnAgentRestartsOnAYoungNode(t *testing.T) {
	s := newStory(t, cluster.Options{})
	cilium := s.installAgent(build.Agent("kube-system/cilium"))
	s.start(cluster.SchedulerOptions{})
	s.joinReady(build.Node("young"), cilium)
	s.create(build.Pod("gated").Needs(cilium), stockPod("stock"))
	s.areRunning("default", 2)

	s.agentIs(build.ProbeFailing, "young", cilium)
	time.Sleep(5 * time.Second)
	s.agentIs(build.Ready, "young", cilium)
	s.cliSays("audit", 0, "No finding among 2", "may be a recovery")

	s.kubectl("delete", "pods", "--all", "-n", "kube-system")
	s.agentIs(build.Ready, "young", cilium)
	s.cliSays("audit", 0, "No finding among 2", "has restarted or been replaced")
}

func TestAuditFindsThePodsThatAnOverrideLetThrough(t *testing.T) {
	s := newStory(t, cluster.Options{})
	cilium := s.installAgent(build.Agent("kube-system/cilium"))
	s.install(render(t, quickFailover))
	s.join(build.Node("new"), cilium)
	s.cliSays("open --agent cilium --for 1h --reason "+strings.Repeat("障", 300), 0)
	s.create(build.Pod("web").Needs())
	s.areRunning("default", 1)
	// Long enough for the bind to look like proof of an earlier Ready.
	time.Sleep(5 * time.Second)
	s.agentIs(build.Ready, "new", cilium)
	s.cliSays("audit", 1, "1 of 1 running pod")
}

func TestAuditsCommandsEndWithACleanAudit(t *testing.T) {
	s := newStory(t, cluster.Options{Controllers: workloadControllers})
	cilium := s.installAgent(build.Agent("kube-system/cilium"))
	for _, name := range []string{"istio-system/ztunnel", "istio-system/istio-cni-node"} {
		s.installAgent(build.Agent(name).PodNetwork().HostPath("/run").Annotate(build.ReadyAfterAnnotation, "3s"))
	}
	s.create(build.Namespace("a-shop", "istio.io/dataplane-mode", "ambient"))
	s.join(build.Node("new"), cilium)
	s.create(deploymentOf(stockPod("a-shop/web"), 2))
	s.areRunning("a-shop", 2)
	s.create(stockPod("bare"))
	s.areRunning("default", 1)
	s.areRunning("istio-system", 2)
	s.agentIs(build.Ready, "new", cilium)
	s.cliSays("status new --wait=1m", 0)
	s.cliSays("explain -n a-shop "+s.pods(t, "a-shop")[0].Name, 1, `started on new \d+s before agent`, "kubectl daemongate audit -n a-shop")
	s.cliSays("explain bare", 1, "before agent cilium", "Create it again")
	s.kubectl("delete", "pod", "bare")

	report, early := s.audit()
	require.Len(t, report.Findings, 3, early)
	assert.Regexp(t, `(?s)^[^\n]*istio-cni-node-.*status.* new --wait.*ztunnel-.*status.* new --wait.*web-.*wait deployment/web[^\n]*$`, strings.Join(report.Commands, "\n"))
	s.shell(strings.Join(report.Commands, " &&\n"))
	s.areRunning("a-shop", 2)
	_, early = s.audit()
	assert.Empty(t, early)
}

func TestAuditsCommandsKeepWorkloadsAvailableAndHeedBudgets(t *testing.T) {
	s := newStory(t, cluster.Options{Controllers: append([]string{"disruption-controller", "statefulset-controller"}, workloadControllers...)})
	cilium := s.installAgent(build.Agent("kube-system/cilium"))
	s.join(build.Node("new"), cilium)
	slow := func(name string) build.PodBuilder {
		return stockPod(name).App(name).Annotate(build.ReadyAfterAnnotation, "1s")
	}
	stateful := func(name string, replicas int32) *appsv1.StatefulSet {
		d := deploymentOf(slow(name), replicas)
		return &appsv1.StatefulSet{ObjectMeta: d.ObjectMeta, Spec: appsv1.StatefulSetSpec{Replicas: &replicas, Selector: d.Spec.Selector, Template: d.Spec.Template}}
	}
	s.create(deploymentOf(slow("coredns"), 2), deploymentOf(slow("single"), 1), stateful("db", 2), stateful("lone", 1), deploymentOf(slow("z-guarded"), 2),
		&policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "guarded"}, Spec: policyv1.PodDisruptionBudgetSpec{
			MinAvailable: new(intstr.FromInt32(2)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "z-guarded"}},
		}})
	s.areRunning("default", 8)
	s.kubectl("wait", "pods", "--all", "--for=condition=Ready")
	s.agentIs(build.Ready, "new", cilium)
	s.cliSays("audit", 1, "8 of 8 running pods", "restart them yourself: default/lone-0\n")

	// A watch shows every state that the pods go through.
	list, err := s.Client.CoreV1().Pods("default").List(s.ctx, metav1.ListOptions{})
	require.NoError(t, err)
	changes, err := s.Client.CoreV1().Pods("default").Watch(s.ctx, metav1.ListOptions{ResourceVersion: list.ResourceVersion})
	require.NoError(t, err)
	report, _ := s.audit()
	output := s.shell("(" + strings.Join(report.Commands, " &&\n") + ") || echo stopped")
	assert.Regexp(t, "(?s)disruption budget.*stopped", output)

	s.create(stockPod("last"))
	serving := map[string]sets.Set[types.UID]{}
	for _, pod := range list.Items {
		serving[pod.Labels["app"]] = serving[pod.Labels["app"]].Union(sets.New(pod.UID))
	}
	for event := range changes.ResultChan() {
		pod := event.Object.(*corev1.Pod)
		if pod.Name == "last" {
			break
		}
		app := serving[pod.Labels["app"]].Delete(pod.UID)
		if podutil.IsPodReady(pod) && pod.DeletionTimestamp == nil && event.Type != watch.Deleted {
			app.Insert(pod.UID)
		}
		require.NotEmpty(t, app, "no pod of %s serves", pod.Labels["app"])
	}
	changes.Stop()
	_, early := s.audit()
	assert.Regexp(t, `^default/lone-0 default/z-guarded-\S+ default/z-guarded-\S+$`, strings.Join(early, " "))
}
