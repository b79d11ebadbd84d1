package integration

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

// meshStory has Istio's CNI, an ambient namespace "shop", and the controller.
type meshStory struct {
	*story
	istio      *appsv1.DaemonSet
	objects    manifests
	controller *controllerPod
	skew       time.Duration
}

func newMeshStory(t *testing.T, values string, nodes ...string) *meshStory {
	s := &meshStory{story: newStory(t, cluster.Options{Controllers: append([]string{"disruption-controller"}, workloadControllers...)})}
	s.istio = s.installAgent(build.Agent("istio-system/istio-cni-node"))
	s.create(build.Namespace("shop", "istio.io/dataplane-mode", "ambient"))
	s.objects = s.installWith(values + "\nreplicas: 0\ncontroller: {replicas: 0}" + quickFailover)
	for _, node := range nodes {
		s.create(build.Node(node))
		s.agentIs(build.Ready, node, s.istio)
	}
	s.controller = s.addController(s.objects, "a", "elsewhere")
	return s
}

// deploy returns the one pod of a new Deployment, which is Ready on the node.
func (s *meshStory) deploy(template build.PodBuilder, node string) (pod *corev1.Pod) {
	s.Helper()
	d := deploymentOf(template.Select(corev1.LabelHostname, node).Annotate(build.ReadyAfterAnnotation, build.Manual), 1)
	s.create(d)
	s.eventually(func(t *assert.CollectT) {
		list, err := s.Client.CoreV1().Pods(d.Namespace).List(s.ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(d.Spec.Selector)})
		require.NoError(t, err)
		require.Len(t, list.Items, 1)
		pod = &list.Items[0]
		require.Equal(t, node, pod.Spec.NodeName)
	})
	require.NoError(s, s.SetPodState(s.ctx, pod, build.Ready))
	return pod
}

// comeBack takes a second on either side, since timestamps are in whole ones.
func (s *meshStory) comeBack(pods ...*corev1.Pod) {
	s.Helper()
	time.Sleep(1500 * time.Millisecond)
	for _, pod := range pods {
		s.changeStatus(pod, func(pod *corev1.Pod) { build.Restart(pod, time.Now().Add(s.skew)) })
		s.changeStatus(pod, func(pod *corev1.Pod) { build.SetStatus(pod, build.Ready, time.Now().Add(s.skew)) })
	}
}

func (s *meshStory) istioOn(node string) *corev1.Pod {
	pod, err := s.AgentPod(s.ctx, node, s.istio)
	require.NoError(s, err)
	return pod
}

func (s *meshStory) victimsAre(decision string, count float64) {
	s.Helper()
	s.serves(s.controller.process.Load(), fmt.Sprintf(`daemongate_controller_reboot_victims{agent="istio-cni",decision=%q}`, decision), count)
}

func (s *meshStory) evictions() int {
	writes, err := s.Writes(cluster.ControllerUser)
	require.NoError(s, err)
	return cluster.CountWrites(writes)["pods/eviction"]
}

func (s *meshStory) isEvicted(pod *corev1.Pod) {
	s.Helper()
	s.hasEvent("EvictedForRepair", pod.Name, "started before agent istio-cni was ready")
}

func (s *meshStory) stay(pods ...*corev1.Pod) {
	s.Helper()
	for _, pod := range pods {
		assert.Nil(s, s.get(s, build.PodBuilder{Pod: pod}).DeletionTimestamp, pod.Name)
	}
}

func TestOnlyTheProvenVictimsOfARebootAreEvicted(t *testing.T) {
	s := newMeshStory(t, "repair: {enabled: true}", "node")
	s.skew = -time.Hour
	victim, guarded := s.deploy(build.Pod("shop/victim"), "node"), s.deploy(build.Pod("shop/guarded").App("guarded"), "node")
	bare := build.Pod("shop/bare").On("node").Annotate(build.ReadyAfterAnnotation, build.Manual)
	budget := &policyv1.PodDisruptionBudget{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "guarded"}, Spec: policyv1.PodDisruptionBudgetSpec{
		MinAvailable: new(intstr.FromInt32(1)), Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"app": "guarded"}},
	}}
	s.create(bare, budget)
	spared := []*corev1.Pod{
		bare.Pod, s.deploy(build.Pod("outside-the-mesh"), "node"), s.deploy(stockPod("shop/ungated"), "node"),
		s.deploy(build.Pod("shop/protected").Annotate("karpenter.sh/do-not-disrupt", "true"), "node"),
	}
	unsure, late := s.deploy(build.Pod("shop/unsure"), "node"), s.deploy(build.Pod("shop/late"), "node")

	s.reboot("node")
	s.comeBack(append(spared, victim, guarded)...)
	time.Sleep(1500 * time.Millisecond)
	started := time.Now().Add(s.skew)
	for _, pod := range []*corev1.Pod{s.istioOn("node"), unsure} {
		s.changeStatus(pod, func(pod *corev1.Pod) { build.Restart(pod, started) })
	}
	s.changeStatus(s.istioOn("node"), func(pod *corev1.Pod) { build.SetStatus(pod, build.Ready, started.Add(time.Second)) })
	s.comeBack(late)

	s.isEvicted(victim)
	for _, decision := range []string{"Exempt", "NotGated", "Protected", "NoProof", "BlockedByBudget"} {
		s.victimsAre(decision, 1)
	}
	s.stay(append(spared, guarded, unsure, late)...)
	assert.Empty(t, s.events(t, "MissedAgent", late.Name))
	s.eventually(func(t *assert.CollectT) {
		assert.Contains(t, fmt.Sprint(s.events(t, "MissedAgent", guarded.Name)), "a PodDisruptionBudget forbids its eviction")
	})
	s.kubectl("delete", "pdb", "guarded", "-n", "shop")
	s.isEvicted(guarded)
}

func TestAProtectedVictimDoesNotHoldUpItsSibling(t *testing.T) {
	s := newMeshStory(t, "repair: {enabled: true}", "a", "b")
	template := build.Pod("shop/web").HostPort(80).Annotate(build.ReadyAfterAnnotation, build.Manual)
	s.create(deploymentOf(template, 2))
	byNode := map[string]*corev1.Pod{}
	s.eventually(func(t *assert.CollectT) {
		for _, pod := range s.pods(t, "shop") {
			byNode[pod.Spec.NodeName] = &pod
		}
		assert.True(t, byNode["a"] != nil && byNode["b"] != nil)
	})
	s.kubectl("annotate", "pod", "-n", "shop", byNode["a"].Name, "karpenter.sh/do-not-disrupt=true")
	s.comeBack(byNode["a"], byNode["b"])
	time.Sleep(time.Second)
	s.reboot("a")
	s.reboot("b")
	s.comeBack(byNode["a"], byNode["b"])
	s.comeBack(s.istioOn("a"), s.istioOn("b"))
	s.isEvicted(byNode["b"])
	s.stay(byNode["a"])
}

// The one real victim comes last, so its eviction shows that the others have had their time.
func TestWhatIsNoRebootEvictsNothing(t *testing.T) {
	s := newMeshStory(t, "repair: {enabled: true}", "updated", "unseen", "in-order", "never-down", "stepped", "real")
	pods := map[string]*corev1.Pod{}
	for _, node := range []string{"updated", "unseen", "in-order", "never-down", "stepped", "real"} {
		pods[node] = s.deploy(build.Pod("shop/"+node), node)
	}
	s.reboot("unseen")
	s.comeBack(pods["unseen"])
	s.controller.kill()
	s.controller.restart()
	s.comeBack(s.istioOn("unseen"))

	// A kubelet's restart changes no bootID, whatever becomes of the pods.
	s.comeBack(pods["updated"])
	s.comeBack(s.istioOn("updated"))

	s.reboot("in-order")
	s.comeBack(s.istioOn("in-order"))
	s.comeBack(pods["in-order"])
	s.kubectl("delete", "pod", "-n", "istio-system", s.istioOn("in-order").Name)
	s.comeBack(s.istioOn("in-order"))

	s.reboot("never-down")
	s.comeBack(pods["never-down"])
	s.kubectl("delete", "pod", "-n", "istio-system", s.istioOn("never-down").Name)
	s.comeBack(s.istioOn("never-down"))

	s.reboot("stepped")
	s.comeBack(s.istioOn("stepped"))
	s.skew = -time.Hour
	s.comeBack(pods["stepped"])

	s.reboot("real")
	s.comeBack(pods["real"])
	s.comeBack(s.istioOn("real"))
	s.isEvicted(pods["real"])
	s.stay(pods["updated"], pods["unseen"], pods["in-order"], pods["never-down"], pods["stepped"])
	assert.Equal(t, 1, s.evictions())
}

func TestVictimsAreOnlyReportedWithEvictionOffOrOnManyNodes(t *testing.T) {
	t.Parallel()
	for values, decision := range map[string]string{"repair: {report: true}": "EvictionOff", "repair: {enabled: true}": "Halted"} {
		t.Run(decision, func(t *testing.T) {
			nodes := []string{"a", "b", "c", "d"}
			s := newMeshStory(t, values, nodes...)
			var pods, agents []*corev1.Pod
			for _, node := range nodes {
				pods, agents = append(pods, s.deploy(build.Pod("shop/"+node), node)), append(agents, s.istioOn(node))
			}
			time.Sleep(time.Second)
			for _, node := range nodes {
				s.reboot(node)
				s.agentIs(build.ProbeFailing, node, s.istio)
			}
			s.comeBack(pods...)
			s.victimsAre("AgentNotReady", 4)
			s.comeBack(agents...)
			s.victimsAre(decision, 4)
			assert.NotEmpty(t, s.events(t, "MissedAgent", pods[0].Name))
			assert.Zero(t, s.evictions())
		})
	}
}
