package plugin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/daemongate/daemongate/test/build"
)

func TestAListedAgentLeavesDetectionOnAndKeepsItsOwnSettings(t *testing.T) {
	var list []string
	for i := range 63 {
		list = append(list, fmt.Sprintf("{name: a%d, optional: true, daemonSets: [{namespace: infra, name: a%[1]d}]}", i))
	}
	list = append(list, "{name: last, daemonSets: [{namespace: kube-system, name: aws-node}], failOpenAfter: 1m}")
	inWorld(t, setup{args: "agents: [" + strings.Join(list, ", ") + "]"}, func(w *world) {
		cilium, awsNode := agent("cilium"), agent("aws-node")
		w.create(cilium, awsNode)
		w.join(build.Node("a"), build.ProbeFailing, cilium, awsNode)
		w.wait(time.Second)
		web := w.submit(1, build.Pod("web").Needs(cilium))
		assert.Contains(w, messageOf(w.newest(web[0])), "agent last is warming")
		w.wait(2 * time.Minute)
		require.Zero(w, w.bound(web), "Cilium is detected")
		w.agentIs(build.Ready, "a", cilium)
		w.wait(calm)
		assert.Equal(w, 1, w.bound(web), "the preset aws-node must not override the listed agent's failOpenAfter")
	})
}

func TestAGPUNodeThatItsOperatorLeavesAloneIsOpen(t *testing.T) {
	for label, open := range map[string]bool{"nvidia.com/gpu.deploy.operands": true, "nvidia.com/gpu.deploy.operator-validator": true, "other": false} {
		inWorld(t, setup{}, func(w *world) {
			node := build.Node("gpu").Label(label, "false")
			node.Status.Allocatable["nvidia.com/gpu"] = resource.MustParse("1")
			w.create(node, build.Agent("gpu-operator/nvidia-operator-validator").Select("nvidia.com/gpu.deploy.operator-validator", "true").DaemonSet())
			w.wait(time.Second)
			training := build.Pod("training").With(func(p *corev1.Pod) {
				p.Spec.Containers[0].Resources.Limits = corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("1")}
			})
			assert.Equal(w, open, w.bound(w.submit(1, training)) == 1, label)
		})
	}
}

func TestATracedPodDoesNotWaitLongForADatadogThatIsNeverReady(t *testing.T) {
	inWorld(t, setup{}, func(w *world) {
		datadog := build.Agent("datadog/datadog").DaemonSet()
		w.create(datadog)
		w.join(build.Node("node"), build.ProbeFailing, datadog)
		w.wait(time.Second)
		traced := w.submit(1, build.Pod("traced").HostPath("/var/run/datadog"))
		w.wait(time.Minute)
		require.Zero(w, w.bound(traced))
		w.wait(55 * time.Second)
		assert.Equal(w, 1, w.bound(traced))
	})
}

func TestABrokenSecretsProviderDoesNotBlockTheUsersOfAnother(t *testing.T) {
	const driverName = "secrets-store.csi.k8s.io"
	for name, c := range map[string]struct {
		aws, vault build.State
		// boundAfter is zero for never.
		boundAfter time.Duration
	}{
		"it crashes":        {build.Ready, build.CrashLoopBackOff, 5 * time.Second},
		"it is starting":    {build.Ready, build.ProbeFailing, 65 * time.Second},
		"none of them work": {build.CrashLoopBackOff, build.CrashLoopBackOff, 0},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, setup{}, func(w *world) {
				driver := agent("csi-secrets-store")
				aws := build.Agent("kube-system/aws").DaemonSet("app=secrets-store-csi-driver-provider-aws")
				vault := build.Agent("vault/provider").DaemonSet("app.kubernetes.io/name=vault-csi-provider")
				w.create(driver, aws, vault, build.CSINode("node", driverName))
				w.join(build.Node("node"), build.Ready, driver)
				w.create(build.DaemonPod(aws, "node").Status(c.aws, time.Now()), build.DaemonPod(vault, "node").Status(c.vault, time.Now()))
				w.wait(time.Second)
				app := w.submit(1, build.Pod("app").InlineCSI(driverName))
				w.wait(max(cmp.Or(c.boundAfter, 10*time.Minute)-10*time.Second, 0))
				require.Zero(w, w.bound(app))
				w.wait(10 * time.Second)
				assert.Equal(w, c.boundAfter > 0, w.bound(app) == 1)
			})
		})
	}
}

func TestEachPlatformIsGatedWithNoConfiguration(t *testing.T) {
	for name, platform := range map[string]struct {
		// network is what every ordinary pod needs, and bystanders what none does.
		network, bystanders []string
		disk, driver        string
	}{
		"EKS": {[]string{"kube-system/aws-node"}, []string{"kube-system/kube-proxy", "kube-system/eks-pod-identity-agent"}, "kube-system/ebs-csi-node", "ebs.csi.aws.com"},
		"GKE": {
			[]string{"kube-system/netd", "kube-system/anetd", "kube-system/gke-metadata-server"}, []string{"kube-system/fluentbit-gke"},
			"kube-system/pdcsi-node", "pd.csi.storage.gke.io",
		},
		"AKS": {[]string{"kube-system/azure-cns", "kube-system/cilium"}, []string{"kube-system/cloud-node-manager"}, "kube-system/csi-azuredisk-node", "disk.csi.azure.com"},
		"OpenShift": {
			[]string{"openshift-ovn-kubernetes/ovnkube-node", "openshift-multus/multus"}, []string{"openshift-dns/dns-default"},
			"openshift-cluster-csi-drivers/aws-ebs-csi-driver-node", "ebs.csi.aws.com",
		},
		"RKE2":    {[]string{"kube-system/rke2-canal"}, []string{"kube-system/rke2-multus"}, "longhorn-system/longhorn-csi-plugin", "driver.longhorn.io"},
		"kubeadm": {[]string{"kube-flannel/kube-flannel-ds"}, []string{"kube-system/kube-proxy"}, "kube-system/csi-nfs-node", "nfs.csi.k8s.io"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, setup{}, func(w *world) {
				install := func(names ...string) (sets []*appsv1.DaemonSet) {
					for _, name := range names {
						sets = append(sets, build.Agent(name).Select(corev1.LabelOSStable, "linux").DaemonSet())
						w.add(sets[len(sets)-1])
					}
					return sets
				}
				network, bystanders, disk := install(platform.network...), install(platform.bystanders...), install(platform.disk)
				w.add(build.CSINode("new"))
				w.joinAndWait(build.Node("new"), build.ProbeFailing, slices.Concat(bystanders, disk, network)...)

				claim, volume := build.Disk("data", platform.driver, "")
				web, db, onHost := build.Pod("web").Needs(network...), build.Pod("db").Claim("data").Needs(append(disk, network...)...), build.Pod("on-host").HostNetwork()
				w.add(volume, claim, web, db, onHost)
				w.isBound("new", onHost)
				for _, ds := range network {
					w.waits(ds.Namespace+"/"+ds.Name, web)
					w.agentIs(build.Ready, "new", ds)
				}
				w.isBound("new", web)

				w.agentIs(build.Ready, "new", disk[0])
				w.waits("driver not registered", db)
				edit(w, build.CSINode("new"), func(n *storagev1.CSINode) { n.Spec = build.CSINode("new", platform.driver).Spec })
				w.isBound("new", db)
			})
		})
	}
}
