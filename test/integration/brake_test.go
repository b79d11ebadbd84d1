package integration

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

func registered(name string) build.NodeBuilder {
	return build.Node(name).Label("karpenter.sh/registered", "true").Label("karpenter.sh/nodepool", "default")
}

// initialize makes Karpenter's request, as a dry run.
func (s *story) initialize(node string) error {
	patch := []byte(`{"metadata": {"labels": {"karpenter.sh/initialized": "true"}}}`)
	_, err := s.Client.CoreV1().Nodes().Patch(s.ctx, node, types.MergePatchType, patch, metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
	return err
}

func (s *story) isBraked(node string) {
	s.Helper()
	s.eventually(func(t *assert.CollectT) {
		assert.ErrorContains(t, s.initialize(node), "kubectl daemongate status "+node)
	})
}

func (s *story) isCleared(node string) {
	s.Helper()
	s.eventually(func(t *assert.CollectT) { assert.NoError(t, s.initialize(node)) })
}

// brakedFor waits for the leader's event, and so until it has judged the node.
func (s *story) brakedFor(node, cause string) {
	s.Helper()
	s.eventually(func(t *assert.CollectT) {
		events := s.events(t, "InitializationBraked", node)
		require.Len(t, events, 1)
		assert.Contains(t, events[0].Note, cause)
	})
	s.isBraked(node)
}

func TestTheBrakeFollowsEverySignalAndLetsGoWhenItIsDown(t *testing.T) {
	s := newStory(t, cluster.Options{NoControllers: true, NoStockScheduler: true})
	cni := cniDaemonSet()
	objects := render(t, `
args:
  agents:
    - {name: cni, daemonSets: [{namespace: kube-system, name: cni}]}
    - {name: disk, csiDriver: disk.example.com, daemonSets: [{namespace: kube-system, name: disk}]}
    - {name: slow, daemonSets: [{namespace: kube-system, name: slow}], minReady: 1h}
    - {name: lenient, daemonSets: [{namespace: kube-system, name: lenient}], failOpenAfter: 1s}`+quickFailover)
	s.apply(objects)
	agents := map[string]*appsv1.DaemonSet{}
	for _, ds := range []*appsv1.DaemonSet{
		cni, build.Agent("kube-system/disk").Select("runs", "disk").DaemonSet(),
		build.Agent("kube-system/slow").Select("runs", "slow").DaemonSet(), build.Agent("kube-system/lenient").Select("runs", "lenient").DaemonSet(),
	} {
		created, err := s.Client.AppsV1().DaemonSets(ds.Namespace).Create(s.ctx, ds, metav1.CreateOptions{})
		require.NoError(t, err)
		agents[ds.Name] = created
	}
	comesUp := func(node string, names ...string) {
		for _, name := range names {
			s.create(build.DaemonPod(agents[name], node))
			s.agentIs(build.Ready, node, agents[name])
		}
	}
	comesUp("disk", "cni", "disk")
	comesUp("slow", "cni", "slow")
	comesUp("lenient", "cni")
	s.create(build.Node("fixed"), registered("no-pod"), registered("broken"), registered("disk").Label("runs", "disk"),
		registered("slow").Label("runs", "slow"), registered("lenient").Label("runs", "lenient"))
	for _, node := range []string{"disk", "slow", "lenient"} {
		// A Ready that is older than its node is doubted.
		s.agentIs(build.ProbeFailing, node, cni)
	}
	s.create(build.Pod("waits").InlineCSI("disk.example.com"))
	leader, standby := s.addController(objects, "a", "fixed"), s.addController(objects, "b", "fixed")
	s.serves(leader.process.Load(), controllerLeading, 1)

	s.brakedFor("no-pod", "kube-system/cni: no pod")
	comesUp("no-pod", "cni")
	s.isCleared("no-pod")
	for _, node := range []string{"disk", "slow", "lenient"} {
		s.agentIs(build.Ready, node, cni)
	}
	s.isCleared("lenient")
	s.serves(leader.process.Load(), "daemongate_controller_braked_nodes", 3)
	s.isBraked("slow")
	s.isBraked("disk")
	require.NoError(t, s.RegisterDriver(s.ctx, "disk", "disk.example.com"))
	s.isCleared("disk")
	s.agentIs(build.CrashLoopBackOff, "disk", cni)
	s.isBraked("disk")
	assert.NoError(t, s.initialize("fixed"), "the node is not Karpenter's")
	s.changeNode("broken", func(n *corev1.Node) { n.Labels["other"] = "change" })

	leader.kill()
	s.serves(standby.process.Load(), controllerLeading, 1)
	assert.Error(t, s.initialize("broken"))
	standby.kill()
	s.isCleared("broken")
	leader.restart()
	s.isBraked("broken")
	s.kubectl("delete", "pods", "--all", "--namespace=daemongate-system")
	s.isCleared("broken")
}

// withBrake has no scheduler, so that Pending pods stay so. None of the agents has a pod.
func (s *story) withBrake(values string, agents ...*appsv1.DaemonSet) *controllerPod {
	s.Helper()
	objects := render(s.T, values)
	s.apply(objects)
	for _, ds := range agents {
		s.create(ds)
	}
	s.create(build.Node("fixed"))
	return s.addController(objects, "a", "fixed")
}

func TestTheBrakeHoldsOnlyForAgentsThatPodsNeedThere(t *testing.T) {
	s := newStory(t, cluster.Options{NoControllers: true, NoStockScheduler: true})
	const driver = "ebs.csi.aws.com"
	s.withBrake("routing: {enabled: true}\nargs: {agents: [{preset: efs-csi, mode: Audit}]}",
		build.Agent("kube-system/ebs-csi-node").DaemonSet(), build.Agent("kube-system/efs-csi-node").DaemonSet(), build.Agent("kube-system/nvidia-device-plugin-daemonset").DaemonSet())
	inPool := func(name, pool string) build.NodeBuilder {
		return registered(name).Label("karpenter.sh/nodepool", pool)
	}
	s.create(build.Namespace("routed", "daemongate.io/enabled", "true"))
	for _, pool := range []string{"waited-for", "in-use", "to-be-routed", "other-scheduler", "unneeded"} {
		s.create(inPool(pool, pool), inPool("old-"+pool, pool))
	}
	s.isCleared("waited-for")

	gpu := func(pod *corev1.Pod) {
		pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("1")}
	}
	s.create(
		build.Pod("gpu-and-audited").With(gpu).InlineCSI("efs.csi.aws.com"),
		build.Pod("foreign").InlineCSI(driver).Scheduler(corev1.DefaultSchedulerName).On("old-other-scheduler"),
		build.Pod("runs").InlineCSI(driver).Needs().On("old-in-use"),
		build.Pod("routed/predates-routing").InlineCSI(driver).Scheduler(corev1.DefaultSchedulerName).On("old-to-be-routed"),
		build.Pod("waits").InlineCSI(driver).Select("karpenter.sh/nodepool", "waited-for"),
	)
	for _, node := range []string{"waited-for", "in-use", "to-be-routed"} {
		s.brakedFor(node, "agent ebs-csi")
	}
	s.isCleared("other-scheduler")
	s.isCleared("unneeded")
	for i := range 20 {
		s.changeNode("unneeded", func(n *corev1.Node) { n.Labels["change"] = strconv.Itoa(i) })
		require.NoError(t, s.initialize("unneeded"), "a change has cost the node its clearance")
	}

	// Consolidation can launch a node in one pool for the pods of another.
	s.changeNode("old-in-use", func(n *corev1.Node) { build.NodeBuilder{Node: n}.Taint(disrupted, corev1.TaintEffectNoSchedule) })
	s.isBraked("unneeded")
}

const disrupted = "karpenter.sh/disrupted"

// tryToDisrupt makes the request with which Karpenter begins a drain, as a dry run.
func (s *story) tryToDisrupt(node string) error {
	patch := []byte(`{"spec": {"taints": [{"key": "` + disrupted + `", "effect": "NoSchedule"}]}}`)
	_, err := s.Client.CoreV1().Nodes().Patch(s.ctx, node, types.MergePatchType, patch, metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
	return err
}

// checkBrake is for each version of Kubernetes, since the policy is CEL.
func (s *story) checkBrake() {
	cilium := build.Agent("kube-system/cilium").DaemonSet()
	controller := s.withBrake("", cilium)
	s.agentIs(build.Ready, "fixed", cilium)
	for _, name := range []string{"closed", "serving", "spot", "empty", "large"} {
		node := registered(name).Label("karpenter.sh/initialized", "true").CPU("64")
		node.Finalizers = []string{"karpenter.sh/termination"}
		if name == "closed" {
			node.CPU("4")
		}
		s.create(node)
		s.agentIs(build.Ready, name, cilium)
	}
	s.create(build.Pod("web").On("serving"), build.Pod("batch").On("spot"), build.Pod("does-not-fit").CPU("8").On("large"), registered("new"))
	s.isBraked("new")
	s.agentIs(build.Ready, "new", cilium)
	s.isCleared("new")

	s.agentIs(build.CrashLoopBackOff, "closed", cilium)
	s.serves(controller.process.Load(), "daemongate_controller_kept_nodes", 2)
	s.eventually(func(t *assert.CollectT) {
		assert.ErrorContains(t, s.tryToDisrupt("spot"), "could be moved to a node whose agents are not ready")
		assert.Len(t, s.events(t, "DrainsBraked", "closed"), 1)
	})
	require.NoError(s, s.Client.CoreV1().Nodes().Delete(s.ctx, "spot", metav1.DeleteOptions{}))
	for _, node := range []string{"spot", "closed", "empty", "large"} {
		assert.NoError(s, s.tryToDisrupt(node), node)
	}
	assert.Error(s, s.tryToDisrupt("serving"))
	s.changeNode("closed", func(n *corev1.Node) { n.Spec.Unschedulable = true })
	s.eventually(func(t *assert.CollectT) { assert.NoError(t, s.tryToDisrupt("serving")) })
}

func TestTheBrakeKeepsPodsFromBeingDrainedTowardsAClosedNode(t *testing.T) {
	newStory(t, cluster.Options{}).checkBrake()
}
