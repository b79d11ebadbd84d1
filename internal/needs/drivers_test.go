package needs

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/test/build"
)

func TestTheAgentCSICoversTheDriversThatNoOtherNames(t *testing.T) {
	bound, volume := build.Disk("bound", "disk.example.com", "")
	r := newResolver(t, "agents: [{name: named, csiDriver: named.example.com}, {preset: csi}]", bound, volume,
		&storagev1.CSIDriver{ObjectMeta: metav1.ObjectMeta{Name: "file.example.com"}},
		build.StorageClass("files", "file.example.com", false), build.Claim("unbound", new("files")),
		build.StorageClass("local", "rancher.io/local-path", false), build.Claim("not-csi", new("local")))
	for name, c := range map[string]struct {
		pod  build.PodBuilder
		want []string
	}{
		"no volume":                    {build.Pod("p"), nil},
		"bound and inline":             {build.Pod("p").Claim("bound").InlineCSI("a.example.com"), []string{"a.example.com", "disk.example.com"}},
		"unbound":                      {build.Pod("p").Claim("unbound"), []string{"file.example.com"}},
		"a provisioner without driver": {build.Pod("p").Claim("not-csi"), nil},
		"another agent's":              {build.Pod("p").InlineCSI("named.example.com"), nil},
		"skipped":                      {build.Pod("p").Claim("bound").Annotate(SkipAnnotation, "csi"), nil},
	} {
		needed, err := r.Of(c.pod.Pod, r.Policy.All())
		require.NoError(t, err)
		assert.Equal(t, c.want, needed.Drivers, name)
	}
}

func TestAWindowsPodNeedsNoLinuxOnlyAgent(t *testing.T) {
	r := newResolver(t, "agents: [{name: linux, nodes: All, daemonSets: [{namespace: a}]}, {name: both, daemonSets: [{namespace: b}]}]",
		build.Agent("a/x").Select(corev1.LabelOSStable, "linux").DaemonSet(),
		build.Agent("b/x").Select(corev1.LabelOSStable, "linux").DaemonSet(), build.Agent("b/y").Select(corev1.LabelOSStable, "windows").DaemonSet())
	assert.Equal(t, "linux both", names(t, r, build.Pod("p")))
	assert.Equal(t, "both", names(t, r, build.Pod("p").Select(corev1.LabelOSStable, "windows")))
	assert.Equal(t, "both", names(t, r, build.Pod("p").With(func(p *corev1.Pod) { p.Spec.OS = &corev1.PodOS{Name: corev1.Windows} })))
}
