package gaps

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	appslisters "k8s.io/client-go/listers/apps/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"
	"sigs.k8s.io/yaml"

	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/test/build"
)

func find(t *testing.T, args string, sets []*appsv1.DaemonSet) []Gap {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(args))
	require.NoError(t, err)
	p, err := policy.Load(data, field.NewPath("args"))
	require.NoError(t, err, args)
	store := cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil)
	tracker := readiness.NewTracker(p, clock.RealClock{}, nil)
	for _, ds := range sets {
		require.NoError(t, store.Add(ds))
		tracker.SetDaemonSet(ds)
	}
	return Find(p, appslisters.NewDaemonSetLister(store), tracker)
}

func TestTheLinesOfEachGapCloseIt(t *testing.T) {
	type sets = []*appsv1.DaemonSet
	ds := func(name string, labels ...string) *appsv1.DaemonSet { return build.Agent(name).DaemonSet(labels...) }
	mounting := func(name, path string) *appsv1.DaemonSet {
		return build.Agent(name).Volume("host", corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path}}).DaemonSet()
	}
	const ownList = "{detect: false, agents: [{name: mine, csiDriver: d}]}"
	for name, c := range map[string]struct {
		args  string
		sets  sets
		kind  Kind
		agent string
	}{
		"by request":          {"", sets{ds("kube-system/node-local-dns"), ds("kube-system/cilium")}, ByRequest, "node-local-dns"},
		"beside a list":       {ownList, sets{ds("kube-system/cilium")}, NotDetected, "cilium"},
		"another namespace":   {"", sets{ds("123/cilium"), ds("kube-system/anetd")}, NearMiss, "cilium"},
		"declared elsewhere":  {"", sets{ds("infra/x", "daemongate.io/agent=true")}, NearMiss, "declared"},
		"an unknown provider": {"", sets{ds("kube-system/csi-secrets-store"), mounting("x/p", "/var/run/secrets-store-csi-providers")}, NearMiss, "secrets-store"},
		"an unknown CNI":      {"", sets{mounting("net/ours", "/etc/cni/net.d")}, UnknownCNI, "ours"},
		"no host access":      {"", sets{build.Agent("cilium/cilium").PodNetwork().DaemonSet()}, NotTrusted, "cilium"},
		"a CSI driver":        {ownList, sets{mounting("x/disk", "/var/lib/kubelet/plugins_registry")}, NotDetected, "csi"},
	} {
		t.Run(name, func(t *testing.T) {
			found := find(t, c.args, append(c.sets, ds("default/collector")))
			require.Len(t, found, 1)
			assert.Equal(t, cause{c.kind, c.agent}, cause{found[0].Kind, found[0].Agent})
			assert.Empty(t, find(t, found[0].Args, c.sets))
		})
	}
}

func TestWhatIsLeftOutOnPurposeIsNoGap(t *testing.T) {
	assert.Empty(t, find(t, "agents: [{preset: cilium, except: [{namespace: lab}]}]", []*appsv1.DaemonSet{build.Agent("lab/cilium").DaemonSet()}))
}
