package fit

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/daemongate/daemongate/test/build"
)

const zone, host = corev1.LabelTopologyZone, corev1.LabelHostname

func pod(name string) build.PodBuilder {
	return build.Pod(name).App("web").With(func(p *corev1.Pod) { p.UID = types.UID(name) })
}

func namespaceLabels(name string) labels.Set { return labels.Set{"team": name} }

func softSpread(p *corev1.Pod) {
	p.Spec.TopologySpreadConstraints[0].WhenUnsatisfiable = corev1.ScheduleAnyway
}

func TestOnlyAPodWhoseFitDependsOnOneNodeCanBeHeld(t *testing.T) {
	for _, holdable := range []build.PodBuilder{
		pod("plain"),
		pod("selector").Select(zone, "a").TolerateAll().Priority(100),
		pod("inline-csi").InlineCSI("secrets-store.csi.k8s.io"),
		pod("scratch").Volume("tmp", corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}),
	} {
		assert.True(t, CanHold(holdable.Pod), holdable.Name)
	}
	for _, risky := range []build.PodBuilder{
		pod("port").HostPort(80),
		pod("claim").Claim("data"),
		pod("ephemeral").Volume("data", build.Ephemeral(nil)),
		pod("in-tree-disk").Volume("data", corev1.VolumeSource{ISCSI: &corev1.ISCSIVolumeSource{}}),
		pod("future-volume").Volume("data", corev1.VolumeSource{}),
		pod("spread").Spread(zone),
		pod("soft-spread").Spread(zone).With(softSpread),
		pod("affinity").Near("db", zone),
		pod("anti-affinity").Shun("web", host),
		pod("coscheduling").Label(coschedulingLabel, "job"),
		pod("pod-group").With(func(p *corev1.Pod) { p.Spec.SchedulingGroup = &corev1.PodSchedulingGroup{PodGroupName: new("job")} }),
		pod("device").With(func(p *corev1.Pod) { p.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu"}} }),
		pod("nominated").With(func(p *corev1.Pod) { p.Status.NominatedNodeName = "node" }),
	} {
		assert.False(t, CanHold(risky.Pod), risky.Name)
	}
}

func TestAPodCountsThoseThatItsHardRulesSelect(t *testing.T) {
	inTeam := func(p *corev1.Pod) {
		p.Spec.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution[0].NamespaceSelector =
			&metav1.LabelSelector{MatchLabels: map[string]string{"team": "other"}}
	}
	for name, c := range map[string]struct {
		pod, other build.PodBuilder
		counts     bool
	}{
		"affinity":              {pod("a").Near("web", zone), pod("b"), true},
		"anti-affinity":         {pod("a").Shun("web", host), pod("b"), true},
		"hard spread":           {pod("a").Spread(zone), pod("b"), true},
		"soft spread":           {pod("a").Spread(zone).With(softSpread), pod("b"), false},
		"another app":           {pod("a").Spread(zone).Near("web", zone), pod("b").App("db"), false},
		"another namespace":     {pod("a").Spread(zone).Near("web", zone), pod("other/b"), false},
		"a selected namespace":  {pod("a").Near("web", zone).With(inTeam), pod("other/b"), true},
		"only the other's rule": {pod("a"), pod("b").Shun("web", host), false},
	} {
		assert.Equal(t, c.counts, Counts(c.pod.Pod, namespaceLabels)(c.other.Pod), name)
	}
}

func TestARoomCountsEachPodAndEachAwaitedDaemonOnce(t *testing.T) {
	ds := build.Agent("kube-system/cni").CPU("1").DaemonSet()
	awaited, first := []*corev1.Pod{build.DaemonPod(ds, "").Pod}, pod("first").CPU("2").Pod
	room := NewRoom(build.Node("node").Node, namespaceLabels)
	room.Add(first, first)
	admits := func(pod *corev1.Pod, awaited []*corev1.Pod) bool {
		return Admits(WithAwaited(room.NodeInfo, pod, awaited), pod)
	}
	assert.True(t, admits(pod("second").CPU("2").Pod, nil))
	assert.False(t, admits(pod("second").CPU("2").Pod, awaited))
	assert.True(t, admits(build.DaemonPod(ds, "node").CPU("2").Pod, awaited), "the room is the daemon's own")

	room.Add(build.DaemonPod(ds, "node").Pod)
	assert.True(t, admits(pod("second").CPU("1").Pod, awaited))
}
