package needs

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/daemongate/daemongate/internal/config/presets"
	"github.com/daemongate/daemongate/test/build"
)

// TestPresets has one entry for each preset: the DaemonSets that upstream's
// manifests make, pods that need them, and pods that do not.
func TestPresets(t *testing.T) {
	const dataplane = "istio.io/dataplane-mode"
	type pods = []build.PodBuilder
	type sets = []*appsv1.DaemonSet
	ds := func(name string, labels ...string) *appsv1.DaemonSet { return build.Agent(name).DaemonSet(labels...) }
	plain := func() build.PodBuilder { return build.Pod("p") }
	inAmbient := func() build.PodBuilder { return build.Pod("ambient/p") }
	sidecar := func(pod build.PodBuilder) build.PodBuilder {
		return pod.InitContainer("istio-validation").Container("istio-proxy").Annotate("sidecar.istio.io/status", "{}")
	}
	dns := func(policy corev1.DNSPolicy) build.PodBuilder {
		return plain().With(func(p *corev1.Pod) { p.Spec.DNSPolicy = policy })
	}
	notAmbient := pods{plain(), inAmbient().Label(dataplane, "none"), inAmbient().HostNetwork()}

	type presetCase struct {
		daemonSets sets
		need, not  pods
	}
	network := func(daemonSets ...*appsv1.DaemonSet) presetCase {
		return presetCase{daemonSets, pods{plain()}, pods{plain().HostNetwork()}}
	}
	limited := func(name corev1.ResourceName) build.PodBuilder {
		return plain().With(func(p *corev1.Pod) {
			p.Spec.Containers[0].Resources.Limits = corev1.ResourceList{name: resource.MustParse("1")}
		})
	}
	hostPath := func(path string) build.PodBuilder {
		return plain().Volume("host", corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path}})
	}
	gpu, all := pods{limited("nvidia.com/gpu"), limited("nvidia.com/mig-1g.5gb")}, pods{plain(), plain().HostNetwork()}

	cases := map[string]presetCase{
		"azure-cns":           network(ds("kube-system/azure-cns"), ds("kube-system/azure-cns-win")),
		"gke-netd":            network(ds("kube-system/netd")),
		"canal":               network(ds("kube-system/rke2-canal"), ds("kube-system/x-canal", "k8s-app=canal")),
		"flannel":             network(ds("kube-flannel/kube-flannel-ds")),
		"ovn-kubernetes":      network(ds("openshift-ovn-kubernetes/ovnkube-node")),
		"antrea":              network(ds("kube-system/antrea-agent")),
		"kube-ovn":            network(ds("kube-system/kube-ovn-cni")),
		"kube-router":         network(ds("kube-system/kube-router")),
		"weave":               network(ds("kube-system/weave-net")),
		"kindnet":             network(ds("kube-system/kindnet")),
		"openshift-multus":    network(ds("openshift-multus/multus")),
		"gke-metadata-server": network(ds("kube-system/gke-metadata-server")),
		"azure-npm":           network(ds("kube-system/azure-npm")),

		"gke-secrets-store":    {sets{ds("kube-system/csi-secrets-store-gke")}, pods{plain().InlineCSI("secrets-store-gke.csi.k8s.io")}, all},
		"aad-pod-identity":     {sets{ds("kube-system/nmi")}, pods{plain().Label("aadpodidbinding", "x")}, all},
		"spire":                {sets{ds("spire-system/spire-agent")}, pods{plain().InlineCSI("csi.spiffe.io")}, all},
		"nvidia-gpu-operator":  {sets{ds("gpu-operator/nvidia-operator-validator")}, gpu, pods{plain(), limited("memory")}},
		"nvidia-device-plugin": {sets{ds("kube-system/nvidia-device-plugin-daemonset")}, gpu, all},
		"aws-efa":              {sets{ds("kube-system/x", "app.kubernetes.io/name=aws-efa-k8s-device-plugin")}, pods{limited("vpc.amazonaws.com/efa")}, gpu},
		"datadog":              {sets{ds("datadog/datadog")}, pods{hostPath("/var/run/datadog/")}, pods{plain(), hostPath("/var/log")}},
		"declared":             {sets{ds("kube-system/x", "daemongate.io/agent=true")}, all, nil},
		"csi":                  {nil, pods{plain().InlineCSI("disk.example.com")}, all},
		"spegel":               {sets{ds("spegel/spegel")}, all, nil},
		"kubearmor":            {sets{ds("kubearmor/kubearmor-bpf-containerd", "kubearmor-app=kubearmor")}, all, nil},
		"nvidia-dra": {
			sets{ds("dra-driver-nvidia-gpu/x-kubelet-plugin", "app.kubernetes.io/name=dra-driver-nvidia-gpu")},
			pods{plain().With(func(p *corev1.Pod) { p.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu"}} })}, all,
		},

		"aws-node": {sets{ds("kube-system/aws-node")}, pods{plain()}, pods{plain().HostNetwork()}},
		"cilium":   {sets{ds("kube-system/cilium")}, pods{plain()}, pods{plain().HostNetwork()}},
		"calico": {
			sets{ds("kube-system/calico-node"), ds("calico-system/calico-node"), ds("calico-system/calico-node-windows")},
			pods{plain()}, pods{plain().HostNetwork()},
		},
		"kube-proxy": {sets{ds("kube-system/kube-proxy")}, pods{plain(), plain().HostNetwork()}, nil},
		"linkerd-cni": {
			sets{ds("linkerd-cni/linkerd-cni")},
			pods{plain().Container("linkerd-proxy"), plain().InitContainer("linkerd-proxy"), plain().InitContainer("linkerd-network-validator")},
			pods{plain(), plain().InitContainer("migrate"), plain().InitContainer("linkerd-init").Container("linkerd-proxy")},
		},
		"istio-cni": {
			sets{ds("istio-system/istio-cni-node"), ds("kube-system/istio-cni-node")},
			pods{sidecar(plain()), inAmbient(), plain().Label(dataplane, "ambient")}, notAmbient,
		},
		"ztunnel": {
			sets{ds("istio-system/ztunnel")},
			pods{inAmbient(), plain().Label(dataplane, "ambient")}, append(pods{sidecar(inAmbient())}, notAmbient...),
		},
		"multus": {
			sets{ds("kube-system/kube-multus-ds")},
			pods{plain().Annotate("k8s.v1.cni.cncf.io/networks", "a"), plain().Annotate("v1.multus-cni.io/default-network", "a")},
			pods{plain(), plain().Annotate("other", "a")},
		},
		"ebs-csi": {
			sets{ds("kube-system/ebs-csi-node"), ds("kube-system/ebs-csi-node-windows", "app.kubernetes.io/name=aws-ebs-csi-driver")},
			pods{plain().InlineCSI("ebs.csi.aws.com")}, pods{plain()},
		},
		"efs-csi": {
			sets{ds("kube-system/efs-csi-node", "app.kubernetes.io/name=aws-efs-csi-driver")},
			pods{plain().InlineCSI("efs.csi.aws.com")}, pods{plain()},
		},
		"secrets-store": {
			sets{
				ds("kube-system/csi-secrets-store"), ds("kube-system/x-secrets-store-csi-driver", "app=secrets-store-csi-driver"),
				ds("kube-system/x-provider", "app=secrets-store-csi-driver-provider-aws"), ds("kube-system/provider", "app=csi-secrets-store-provider-aws"),
			},
			pods{plain().InlineCSI("secrets-store.csi.k8s.io")}, pods{plain()},
		},
		"eks-pod-identity": {
			sets{ds("kube-system/eks-pod-identity-agent"), ds("kube-system/eks-pod-identity-agent-hybrid-bottlerocket", "app=eks-pod-identity-agent")},
			pods{plain().Volume("eks-pod-identity-token", corev1.VolumeSource{})}, pods{plain(), plain().Volume("aws-iam-token", corev1.VolumeSource{})},
		},
		"node-local-dns": {
			sets{ds("kube-system/node-local-dns")},
			pods{plain(), dns(corev1.DNSClusterFirst), dns(corev1.DNSClusterFirstWithHostNet).HostNetwork()},
			pods{dns(corev1.DNSDefault), dns(corev1.DNSNone), dns(corev1.DNSClusterFirst).HostNetwork()},
		},
	}
	for _, name := range presets.Names() {
		if preset, _ := presets.Get(name); preset.Rule != "" {
			// Package infer has its cases.
			continue
		}
		t.Run(name, func(t *testing.T) {
			require.Contains(t, cases, name)
			r := newResolver(t, "agents: [{preset: "+name+"}]", build.Namespace("ambient", dataplane, "ambient"))
			for _, ds := range cases[name].daemonSets {
				assert.NotZero(t, r.Policy.Matching(ds), ds.Name)
				ds.Namespace = "tenant"
				assert.Zero(t, r.Policy.Matching(ds), "a tenant's %s must not match", ds.Name)
			}
			for i, pod := range cases[name].need {
				decisions, err := r.Explain(pod.Pod, r.Policy.All())
				require.NoError(t, err)
				assert.True(t, decisions[0].Needed, "need[%d]", i)
				assert.NotContains(t, decisions[0].Rule, "failed", "need[%d] matches by accident", i)
			}
			for i, pod := range cases[name].not {
				assert.Empty(t, names(t, r, pod), "not[%d]", i)
			}
		})
	}
}
