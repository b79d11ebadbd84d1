package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

// The stories of docs/tasks/recipes.md, each under its example from manifests/examples.

const computeType = "eks.amazonaws.com/compute-type"

// awsAgent stays off the nodes that AWS manages itself.
func awsAgent(name string) build.PodBuilder {
	return build.Agent(name).CPU("25m").PriorityClass("system-node-critical").With(func(p *corev1.Pod) {
		p.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
			NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{
				{Key: corev1.LabelOSStable, Operator: corev1.NodeSelectorOpIn, Values: []string{"linux"}},
				{Key: computeType, Operator: corev1.NodeSelectorOpNotIn, Values: []string{"fargate", "hybrid", "auto"}},
			}}},
		}}}
	})
}

func linuxAgent(name string) build.PodBuilder {
	return build.Agent(name).Select(corev1.LabelOSStable, "linux").PriorityClass("system-node-critical")
}

func TestRecipeVPCCNI(t *testing.T) {
	s := newStory(t, cluster.Options{})
	awsNode := awsAgent("kube-system/aws-node").InitContainer("aws-vpc-cni-init").Container("aws-eks-nodeagent").DaemonSet("k8s-app=aws-node")
	s.create(awsNode)
	s.runExample("vpc-cni.yaml")
	web, onHost := build.Pod("web").Needs(awsNode), build.Pod("on-host").HostNetwork()
	s.create(web, onHost)

	s.join(build.Node("new"), awsNode)
	s.isBound("new", onHost)
	s.holds(1)
	require.NoError(t, s.SetNodeReady(s.ctx, "new", false))
	s.waits("agent aws-node", web)
	s.holds(0)
	require.NoError(t, s.SetNodeReady(s.ctx, "new", true))
	s.holds(1)
	s.agentIs(build.Ready, "new", awsNode)
	s.isBound("new", web)

	hybrid := build.Pod("hybrid").Select(computeType, "hybrid").Needs()
	s.create(build.Node("on-premises").Label(computeType, "hybrid"), hybrid)
	s.isBound("on-premises", hybrid)
}

func TestRecipeCiliumOnKarpenter(t *testing.T) {
	s := newStory(t, cluster.Options{})
	cilium := linuxAgent("kube-system/cilium").DaemonSet("k8s-app=cilium")
	exporter := linuxAgent("kube-system/node-exporter").Scheduler("daemongate").DaemonSet()
	shipper := linuxAgent("kube-system/log-shipper").Scheduler("daemongate").PodNetwork().Needs(cilium).DaemonSet()
	s.create(cilium, exporter, shipper)
	s.runExample("cilium-karpenter.yaml")
	web, tolerant := build.Pod("web").Needs(cilium), build.Pod("tolerant").TolerateAll().Needs(cilium)
	s.create(web, tolerant)

	s.join(build.Node("new").NotReady().Label("karpenter.sh/nodepool", "default").
		Taint("karpenter.sh/unregistered", corev1.TaintEffectNoExecute).
		Taint("node.cilium.io/agent-not-ready", corev1.TaintEffectNoExecute), cilium, exporter)
	s.waits("karpenter.sh/unregistered", web, tolerant)
	s.holds(2)

	require.NoError(t, s.SetNodeReady(s.ctx, "new", true))
	s.untaint("new")
	s.holds(3)
	s.agentIs(build.Ready, "new", cilium, shipper)
	s.isBound("new", web, tolerant)
}

func TestRecipeServiceMesh(t *testing.T) {
	const dataplane = "istio.io/dataplane-mode"
	s := newStory(t, cluster.Options{})
	linkerd := linuxAgent("linkerd-cni/linkerd-cni").PodNetwork().DaemonSet("k8s-app=linkerd-cni")
	istio := linuxAgent("istio-system/istio-cni-node").PodNetwork().DaemonSet("k8s-app=istio-cni-node")
	ztunnel := linuxAgent("istio-system/ztunnel").PodNetwork().DaemonSet("app.kubernetes.io/name=ztunnel")
	s.create(build.Namespace("linkerd-cni"), build.Namespace("istio-system"), build.Namespace("shop", dataplane, "ambient"),
		build.Namespace("leaving", dataplane, "ambient"), linkerd, istio, ztunnel)
	s.runExample("service-mesh.yaml")
	s.join(build.Node("new"), linkerd, istio, ztunnel)

	plain, optedOut := build.Pod("plain"), build.Pod("shop/opted-out").Label(dataplane, "none")
	meshed := build.Pod("meshed").InitContainer("linkerd-network-validator").InitContainer("linkerd-proxy").Needs(linkerd)
	sidecar := build.Pod("shop/sidecar").InitContainer("istio-validation").Container("istio-proxy").Annotate("sidecar.istio.io/status", "{}").Needs(istio)
	ambient, leaving := build.Pod("shop/ambient").Needs(istio, ztunnel), build.Pod("leaving/pod")
	s.create(plain, optedOut, meshed, sidecar, ambient, leaving)
	s.isBound("new", plain, optedOut)
	s.waits("agent linkerd-cni", meshed)
	s.waits("agent istio-cni", sidecar, ambient)
	s.waits("agent ztunnel", ambient, leaving)

	require.NoError(t, cluster.Change(s.ctx, s.Client.CoreV1().Namespaces(), "leaving", func(n *corev1.Namespace) { delete(n.Labels, dataplane) }))
	s.isBound("new", leaving)
	s.agentIs(build.Ready, "new", istio, linkerd)
	s.isBound("new", sidecar, meshed)
	s.holds(1)
	s.agentIs(build.Ready, "new", ztunnel)
	s.isBound("new", ambient)

	// A meshed pod cannot work where its mesh never runs, unless it says that it is for Windows.
	misplaced := build.Pod("misplaced").Container("linkerd-proxy").Select("pool", "legacy").Needs(linkerd)
	forWindows := build.Pod("for-windows").Container("linkerd-proxy").Select(corev1.LabelOSStable, "windows")
	s.create(build.Node("windows").Label(corev1.LabelOSStable, "windows").Label("pool", "legacy"), misplaced, forWindows)
	s.waits("agent linkerd-cni does not run there", misplaced)
	s.isBound("windows", forWindows)
}

func TestRecipeCSIDrivers(t *testing.T) {
	const ebsDriver, efsDriver, secretsDriver = "ebs.csi.aws.com", "efs.csi.aws.com", "secrets-store.csi.k8s.io"
	s := newStory(t, cluster.Options{Controllers: []string{"ephemeral-volume-controller"}})
	ebs := awsAgent("kube-system/ebs-csi-node").PodNetwork().DaemonSet("app.kubernetes.io/name=aws-ebs-csi-driver")
	ebsWindows := build.Agent("kube-system/ebs-csi-node-windows").Select(corev1.LabelOSStable, "windows").DaemonSet("app.kubernetes.io/name=aws-ebs-csi-driver")
	efs := awsAgent("kube-system/efs-csi-node").DaemonSet("app.kubernetes.io/name=aws-efs-csi-driver")
	secrets := linuxAgent("kube-system/csi-secrets-store-secrets-store-csi-driver").DaemonSet("app=secrets-store-csi-driver")
	provider := linuxAgent("kube-system/secrets-provider-aws").TolerateNone().DaemonSet("app=secrets-store-csi-driver-provider-aws")
	shared, sharedVolume := build.BoundClaim("shared", build.CSI(efsDriver))
	s.create(ebs, ebsWindows, efs, secrets, provider, sharedVolume, shared, build.StorageClass("gp3", ebsDriver, true))
	s.runExample("csi-drivers.yaml")
	s.join(build.Node("new"), ebs, efs, secrets, provider)

	web, files := build.Pod("web"), build.Pod("files").Claim("shared").Needs(efs)
	db, batch := build.Pod("db").Claim("data").Needs(ebs), build.Pod("batch").Volume("scratch", build.Ephemeral(nil)).Needs(ebs)
	vault := build.Pod("vault").InlineCSI(secretsDriver).Needs(secrets, provider)
	s.create(build.Claim("data", nil), web, files, db, batch, vault)
	s.isBound("new", web)
	s.waits("agent ebs-csi", db, batch)
	s.waits("agent efs-csi", files)
	s.waits("agent secrets-store", vault)
	s.holds(1)

	// Ready pods are not enough: the drivers have not registered, and the provider is not up.
	s.agentIs(build.Ready, "new", ebs, efs, secrets)
	require.NoError(t, s.RegisterDriver(s.ctx, "new", secretsDriver))
	late := build.Pod("late").Claim("shared").Needs(efs)
	s.create(late)
	s.waits("agent efs-csi is warming (driver not registered)", late)
	require.NoError(t, s.RegisterDriver(s.ctx, "new", efsDriver))
	s.isBound("new", files, late)
	s.holds(1)
	s.agentIs(build.Ready, "new", provider)
	s.isBound("new", vault)

	require.Zero(t, s.writes()["persistentvolumeclaims"], "a volume was ordered for a node that is not ready")
	require.NoError(t, s.RegisterDriver(s.ctx, "new", ebsDriver))
	s.provision("data", "new", ebsDriver)
	s.provision("batch-scratch", "new", ebsDriver)
	s.isBound("new", db, batch)
}

// provision plays the CSI provisioner and the volume controller, once the scheduler has chosen a node for the claim.
func (s *story) provision(name, node, driver string) {
	s.Helper()
	var claim *corev1.PersistentVolumeClaim
	s.eventually(func(t *assert.CollectT) {
		var err error
		claim, err = s.Client.CoreV1().PersistentVolumeClaims("default").Get(s.ctx, name, metav1.GetOptions{})
		require.NoError(t, err)
		assert.Equal(t, node, claim.Annotations["volume.kubernetes.io/selected-node"])
	})
	s.create(build.Volume(name, claim, build.CSI(driver)))
	require.NoError(s, cluster.Change(s.ctx, s.Client.CoreV1().PersistentVolumeClaims("default"), name, func(c *corev1.PersistentVolumeClaim) {
		c.Spec.VolumeName, c.Annotations["pv.kubernetes.io/bind-completed"] = name, "yes"
	}))
}

func TestRecipeEveryDaemonSet(t *testing.T) {
	s := newStory(t, cluster.Options{})
	ours := func(name string) *appsv1.DaemonSet { return build.Agent(name).Scheduler("daemongate").DaemonSet() }
	logs, security, late := ours("kube-system/logs"), ours("default/security"), ours("default/late")
	s.create(build.Namespace("sandbox"), logs, security, build.Agent("sandbox/experiment").DaemonSet())
	s.runExample("all-daemonsets.yaml")
	s.join(build.Node("new"), logs, security)
	web := build.Pod("web").Needs(logs)
	s.create(web)
	s.waits("agent daemonsets is warming", web)

	// DaemonSets come, change and go while the pod is held.
	s.create(late)
	s.agentIs(build.ProbeFailing, "new", late)
	s.agentIs(build.Ready, "new", logs)
	require.NoError(t, cluster.Change(s.ctx, s.Client.AppsV1().DaemonSets("default"), "security", func(ds *appsv1.DaemonSet) {
		ds.Spec.Template.Spec.NodeSelector = map[string]string{"secure": "true"}
	}))
	s.logs(`daemonSets=["default/late","default/security","kube-system/logs"]`)
	s.holds(1)
	require.NoError(t, s.Client.AppsV1().DaemonSets("default").Delete(s.ctx, "late", metav1.DeleteOptions{}))
	s.isBound("new", web)
}

func TestRecipeUninitializedNode(t *testing.T) {
	const taint = "node.cloudprovider.kubernetes.io/uninitialized"
	s := newStory(t, cluster.Options{})
	calico := linuxAgent("kube-system/calico-node").DaemonSet()
	s.create(calico)
	s.runExample("cloud-provider.yaml")
	s.create(build.Node("new").Taint(taint, corev1.TaintEffectNoSchedule))
	s.agentIs(build.Ready, "new", calico)

	web, tolerant := build.Pod("web"), build.Pod("tolerant").TolerateAll()
	s.create(web, tolerant)
	s.waits("node has taint "+taint, web, tolerant)
	s.holds(1)
	s.untaint("new")
	s.isBound("new", web, tolerant)
}
