package replace

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/test/build"
)

func TestWhichPodsKeepTheirNode(t *testing.T) {
	ownedBy := func(apiVersion, kind string) build.PodBuilder {
		pod := build.Pod("p").On("n")
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Controller: new(true)}}
		return pod
	}
	volumeIn := func(key string) []*corev1.PersistentVolume {
		terms := []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{"x"}}}}}
		return []*corev1.PersistentVolume{{Spec: corev1.PersistentVolumeSpec{NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: terms}}}}}
	}
	assert.Empty(t, whyItStays(ownedBy("apps/v1", "ReplicaSet").Pod, nil))
	assert.Empty(t, whyItStays(ownedBy("apps/v1", "StatefulSet").Pod, volumeIn(corev1.LabelTopologyZone)))
	assert.Contains(t, whyItStays(ownedBy("apps/v1", "StatefulSet").Pod, volumeIn(corev1.LabelHostname)), "has a volume on that node")
	assert.Contains(t, whyItStays(ownedBy("apps/v1", "ReplicaSet").Select(corev1.LabelHostname, "n").Pod, nil), "selects that very node")
	assert.Contains(t, whyItStays(ownedBy("batch/v1", "Job").Pod, nil), "could lose it")
	assert.Contains(t, whyItStays(build.Pod("bare").Pod, nil), "could lose it")
}

func TestNoNodeIsDeletedOnACacheThatIsBehind(t *testing.T) {
	agent := func(state build.State) *corev1.Pod {
		pod := build.DaemonPod(build.Agent("kube-system/cni").DaemonSet(), "n").Status(state, start).Pod
		pod.UID = "agent"
		return pod
	}
	cached := []*corev1.Pod{agent(build.ProbeFailing)}
	assert.False(t, isBehind(cached, []corev1.Pod{*agent(build.CrashLoopBackOff)}))
	assert.True(t, isBehind(cached, []corev1.Pod{*agent(build.Ready)}))
	assert.True(t, isBehind(cached, []corev1.Pod{*agent(build.ProbeFailing), *build.Pod("web").On("n").Pod}))
	assert.False(t, isBehind([]*corev1.Pod{agent(build.Ready)}, []corev1.Pod{*agent(build.Ready)}), "another signal can keep a Ready agent stuck")
}
