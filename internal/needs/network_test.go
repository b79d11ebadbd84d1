package needs

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/test/build"
)

func bootstrap() build.PodBuilder { return build.Pod("p").Annotate(BootstrapAnnotation, "true") }

func TestPodsThatStartAheadOfABroadAgentStillWaitForTheCNIInIt(t *testing.T) {
	configuration := corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/etc/cni/net.d"}}
	cilium, flannel := build.Agent("kube-system/cilium").DaemonSet(), build.Agent("net/flannel").Volume("cni", configuration).DaemonSet()
	mesh := build.Agent("mesh/cni").PodNetwork().Volume("cni", configuration).DaemonSet()
	r := newResolver(t, `agents: [{name: all, daemonSets: [{namespace: "*"}]}]`, cilium, flannel, mesh)
	const cnis = "kube-system/cilium net/flannel"
	check(t, r, map[string]needsCase{
		"an ordinary pod":         {build.Pod("p"), "all"},
		"a bootstrap pod":         {bootstrap(), cnis},
		"on the host's network":   {bootstrap().HostNetwork(), ""},
		"that skips the agent":    {bootstrap().Annotate(SkipAnnotation, "*"), ""},
		"that requires a CNI":     {bootstrap().Annotate(RequiresAnnotation, "kube-system/cilium"), cnis},
		"marked as none":          {bootstrap().Annotate(BootstrapAnnotation, "false"), "all"},
		"one of the agent's pods": {build.DaemonPod(mesh, ""), cnis},
		"a CNI's own":             {build.DaemonPod(cilium, "").PodNetwork(), ""},
	})
}

func TestAnAgentsPodDoesNotWaitForACNIThatIsListedAfterIt(t *testing.T) {
	cilium, first := build.Agent("kube-system/cilium").DaemonSet(), build.Agent("early/first").PodNetwork().DaemonSet()
	r := newResolver(t, `agents: [{name: early, daemonSets: [{namespace: early}]}, {preset: cilium}]`, cilium, first)
	check(t, r, map[string]needsCase{"its pod": {build.DaemonPod(first, ""), ""}})
}

func TestABootstrapPodWaitsForWhatItUsesItself(t *testing.T) {
	r := newResolver(t, `
agents:
  - preset: cilium
  - preset: ztunnel
  - {preset: istio-cni, pods: {}}
  - preset: node-local-dns
  - {name: custom, daemonSets: [{namespace: a}], pods: {expression: "!pod.spec.?hostNetwork.orValue(false)"}}
  - {name: disk, csiDriver: disk.example.com}`)
	check(t, r, map[string]needsCase{
		"plain":      {bootstrap(), "cilium"},
		"ambient":    {bootstrap().Label("istio.io/dataplane-mode", "ambient"), "cilium ztunnel"},
		"a volume":   {bootstrap().InlineCSI("disk.example.com"), "cilium disk"},
		"on request": {bootstrap().Annotate(RequiresAnnotation, "custom"), "cilium custom"},
	})
}

func TestWithDetectionACNIWithNoPresetStillComesFirst(t *testing.T) {
	cni := build.Agent("kube-system/ours").Volume("cni", corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/etc/cni/net.d"}}).DaemonSet("daemongate.io/agent=true")
	mirror := build.Agent("kube-system/mirror").PodNetwork().DaemonSet()
	r := newResolver(t, "{detect: true, agents: [{name: mirror, daemonSets: [{namespace: kube-system, name: mirror}]}]}", cni, mirror)
	installed := r.Policy.Matching(cni).Union(r.Policy.Matching(mirror))
	ofCNI, err := r.Of(build.DaemonPod(cni, "n").Pod, installed)
	require.NoError(t, err)
	require.True(t, ofCNI.None())
	ofMirror, err := r.Of(build.DaemonPod(mirror, "n").Pod, installed)
	require.NoError(t, err)
	require.Equal(t, "[kube-system/ours]", fmt.Sprint(ofMirror.DaemonSets))
}

func TestACSIDriverDoesNotWaitForAnAgentThatMountsItsVolume(t *testing.T) {
	registry := corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/var/lib/kubelet/plugins_registry/"}}
	driver, logs := build.Agent("storage/driver").TolerateNone().Volume("registry", registry).DaemonSet(), build.Agent("logs/logs").TolerateNone().DaemonSet()
	r := newResolver(t, "agents: [{name: plain, daemonSets: [{namespace: a}]}, {name: mounting, daemonSets: [{namespace: b}]}]",
		driver, logs, build.Agent("a/plain").DaemonSet(), build.Agent("b/mounting").InlineCSI("disk.example.com").DaemonSet())
	check(t, r, map[string]needsCase{
		"the driver's pod":    {build.DaemonPod(driver, ""), "plain"},
		"another DaemonSet's": {build.DaemonPod(logs, ""), "plain mounting"},
	})
}
