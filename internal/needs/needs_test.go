package needs

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	"sigs.k8s.io/yaml"

	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/test/build"
)

func newResolver(t testing.TB, args string, objects ...runtime.Object) *Resolver {
	t.Helper()
	if strings.HasPrefix(strings.TrimSpace(args), "agents:") {
		// Every agent counts as installed here, so a bare list stands alone.
		args = "detect: false\n" + args
	}
	data, err := yaml.YAMLToJSON([]byte(args))
	require.NoError(t, err)
	compiled, err := policy.Load(data, field.NewPath("args"))
	require.NoError(t, err)
	factory := informers.NewSharedInformerFactory(nil, 0)
	resolver := &Resolver{Policy: compiled, Listers: ListersOf(factory)}
	for _, object := range append(objects, build.Namespace("default")) {
		var informer cache.SharedIndexInformer
		switch object.(type) {
		case *corev1.Namespace:
			informer = factory.Core().V1().Namespaces().Informer()
		case *corev1.PersistentVolumeClaim:
			informer = factory.Core().V1().PersistentVolumeClaims().Informer()
		case *corev1.PersistentVolume:
			informer = factory.Core().V1().PersistentVolumes().Informer()
		case *storagev1.StorageClass:
			informer = factory.Storage().V1().StorageClasses().Informer()
		case *storagev1.CSIDriver:
			informer = factory.Storage().V1().CSIDrivers().Informer()
		case *appsv1.DaemonSet:
			informer = factory.Apps().V1().DaemonSets().Informer()
		}
		require.NoError(t, informer.GetStore().Add(object))
	}
	return resolver
}

// names returns a pod's needs, after checking that Explain agrees with Of.
func names(t *testing.T, r *Resolver, pod build.PodBuilder) string {
	t.Helper()
	needed, err := r.Of(pod.Pod, r.Policy.All())
	require.NoError(t, err)
	got := r.Policy.Names(needed.Agents)
	for _, ds := range needed.DaemonSets {
		got = append(got, ds.String())
	}
	decisions, err := r.Explain(pod.Pod, r.Policy.All())
	require.NoError(t, err)
	var explained []string
	for _, d := range decisions {
		require.NotEmpty(t, d.Rule)
		if d.Needed {
			explained = append(explained, d.Name)
		}
	}
	require.Equal(t, got, explained)
	return strings.Join(got, " ")
}

type needsCase struct {
	pod  build.PodBuilder
	want string
}

func check(t *testing.T, r *Resolver, cases map[string]needsCase) {
	t.Helper()
	for name, c := range cases {
		t.Run(name, func(t *testing.T) { assert.Equal(t, c.want, names(t, r, c.pod)) })
	}
}

func TestPodRules(t *testing.T) {
	r := newResolver(t, `
agents:
  - name: all-three
    daemonSets: [{namespace: a}]
    pods:
      selector: {matchLabels: {app: web}}
      namespaceSelector: {matchLabels: {mesh: "on"}}
      expression: pod.metadata.name.startsWith(namespaceObject.metadata.name)
  - {name: failing, daemonSets: [{namespace: a}], pods: {expression: "pod.metadata.labels.tier == 'db'"}}
  - {name: no-bool, daemonSets: [{namespace: a}], pods: {selector: {matchLabels: {app: odd}}, expression: pod.metadata.name}}`,
		build.Namespace("mesh", "mesh", "on"))
	pod := func(name, app string) build.PodBuilder { return build.Pod(name).Label("app", app).Label("tier", "web") }
	check(t, r, map[string]needsCase{
		"all match":                          {pod("mesh/mesh-1", "web"), "all-three"},
		"another label":                      {pod("mesh/mesh-1", "db"), ""},
		"another namespace":                  {pod("default/default-1", "web"), ""},
		"the expression is false":            {pod("mesh/other", "web"), ""},
		"a namespace not yet cached matches": {pod("unseen/other", "web"), "all-three"},
		"an expression that fails matches":   {build.Pod("bare"), "failing"},
		"so does one that gives no bool":     {pod("x", "odd"), "no-bool"},
	})
}

func TestVolumes(t *testing.T) {
	const ebs = "ebs.csi.aws.com"
	bound, volume := build.BoundClaim("bound", build.CSI(ebs))
	inTree, inTreeVolume := build.BoundClaim("in-tree", corev1.PersistentVolumeSource{AWSElasticBlockStore: &corev1.AWSElasticBlockStoreVolumeSource{}})
	nfs, nfsVolume := build.BoundClaim("nfs", corev1.PersistentVolumeSource{NFS: &corev1.NFSVolumeSource{}})
	orphan, _ := build.BoundClaim("orphan", build.CSI(ebs))
	made, madeVolume := build.BoundClaim("made-scratch", build.CSI("efs.csi.aws.com"))
	r := newResolver(t, `agents: [{preset: ebs-csi}, {preset: efs-csi}]`,
		bound, volume, inTree, inTreeVolume, nfs, nfsVolume, orphan, made, madeVolume,
		build.StorageClass("gp3", ebs, true), build.StorageClass("efs", "efs.csi.aws.com", false), build.StorageClass("gp2", "kubernetes.io/aws-ebs", false),
		build.Claim("unbound", new("efs")), build.Claim("default", nil), build.Claim("static", new("")),
		build.Claim("old-class", new("gp2")), build.Claim("lost-class", new("absent")))
	pod := func() build.PodBuilder { return build.Pod("p") }
	check(t, r, map[string]needsCase{
		"no volume":                    {pod(), ""},
		"emptyDir":                     {pod().Volume("v", corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}), ""},
		"bound":                        {pod().Claim("bound"), "ebs-csi"},
		"unbound":                      {pod().Claim("unbound"), "efs-csi"},
		"both":                         {pod().Claim("bound").Claim("unbound"), "ebs-csi efs-csi"},
		"default class":                {pod().Claim("default"), "ebs-csi"},
		"no class":                     {pod().Claim("static"), ""},
		"not CSI":                      {pod().Claim("nfs"), ""},
		"inline":                       {pod().InlineCSI("efs.csi.aws.com"), "efs-csi"},
		"another driver":               {pod().InlineCSI("other"), ""},
		"ephemeral":                    {pod().Volume("scratch", build.Ephemeral(new("efs"))), "efs-csi"},
		"ephemeral, default class":     {pod().Volume("scratch", build.Ephemeral(nil)), "ebs-csi"},
		"ephemeral, its claim made":    {build.Pod("made").Volume("scratch", build.Ephemeral(nil)), "efs-csi"},
		"migrated volume":              {pod().Claim("in-tree"), "ebs-csi"},
		"migrated class":               {pod().Claim("old-class"), "ebs-csi"},
		"migrated inline":              {pod().Volume("v", corev1.VolumeSource{AWSElasticBlockStore: &corev1.AWSElasticBlockStoreVolumeSource{}}), "ebs-csi"},
		"an unknown claim may be any":  {pod().Claim("absent"), "ebs-csi efs-csi"},
		"an unknown volume may be any": {pod().Claim("orphan"), "ebs-csi efs-csi"},
		"an unknown class may be any":  {pod().Claim("lost-class"), "ebs-csi efs-csi"},
	})
}

const threeAgents = `
agents:
  - {name: cni, daemonSets: [{namespace: sys, name: cni}]}
  - {name: mesh, daemonSets: [{namespace: sys, name: mesh}]}
  - {name: gpu, daemonSets: [{namespace: sys, name: gpu}], pods: {expression: "false"}}`

func requiring(list string) build.PodBuilder {
	return build.Pod("p").Annotate(RequiresAnnotation, list)
}

func TestAnnotations(t *testing.T) {
	r := newResolver(t, threeAgents, build.Agent("sys/logs").DaemonSet())
	check(t, r, map[string]needsCase{
		"requires adds":              {requiring("gpu,sys/logs"), "cni mesh gpu sys/logs"},
		"spaces and breaks":          {requiring(" gpu ,,\r\n sys / logs\nsys/logs,\t"), "cni mesh gpu sys/logs"},
		"nothing but commas":         {requiring(strings.Repeat(", ", 1000)), "cni mesh"},
		"a list at the limit":        {requiring(strings.Repeat("gpu,", maxItems)), "cni mesh gpu"},
		"skip":                       {build.Pod("p").Annotate(SkipAnnotation, " mesh, "), "cni"},
		"skip all":                   {build.Pod("p").Annotate(SkipAnnotation, "*"), ""},
		"an unknown skip skips none": {build.Pod("p").Annotate(SkipAnnotation, "Mesh,sys/cni"), "cni mesh"},
		"requires wins against skip": {requiring("gpu").Annotate(SkipAnnotation, "*"), "gpu"},
	})
}

var badRequires = map[string]string{
	"GPU":                              `unknown agent "GPU"; did you mean "gpu"?`,
	"something-else":                   `unknown agent "something-else"; use one of cni, mesh, gpu`,
	"*":                                `unknown agent "*"`,
	"sys/absent":                       `there is no DaemonSet sys/absent`,
	"a/b/c":                            `"a/b/c" is neither an agent's name nor namespace/daemonset`,
	"/logs":                            `"/logs" is neither`,
	"\x1b[2J%s":                        `unknown agent "\x1b[2J\x25s"`,
	strings.Repeat("x", 100_000):       `xxx..."`,
	strings.Repeat("gpu,", maxItems+1): `has more than 64 items`,
}

func TestABadRequiresIsNamed(t *testing.T) {
	r := newResolver(t, threeAgents)
	for list, want := range badRequires {
		_, err := r.Of(requiring(list).Pod, policy.Set{})
		require.ErrorContains(t, err, RequiresAnnotation)
		assert.ErrorContains(t, err, want)
	}
}

func TestDaemonSetsCannotDeadlock(t *testing.T) {
	ds := func(name, requires string) *appsv1.DaemonSet {
		return build.Agent("sys/"+name).TolerateNone().Annotate(RequiresAnnotation, requires).DaemonSet()
	}
	cni, mesh := ds("cni", "mesh, sys/mesh, sys/cni, sys/logs"), ds("mesh", "sys/cni")
	logs, self, a, b, c := ds("logs", "sys/gpu"), ds("self", "sys/self"), ds("a", "sys/b"), ds("b", "sys/a"), ds("c", "sys/a")
	r := newResolver(t, threeAgents, cni, mesh, ds("gpu", ""), logs, self, a, b, c)
	pod := func(ds *appsv1.DaemonSet) build.PodBuilder { return build.DaemonPod(ds, "") }
	check(t, r, map[string]needsCase{
		"the first agent waits for nothing": {pod(cni), ""},
		"the second for the first":          {pod(mesh), "cni sys/cni"},
		"one that is no agent for all":      {pod(logs), "cni mesh sys/gpu"},
		"none for itself":                   {pod(self), "cni mesh"},
		"none in a cycle":                   {pod(a), "cni mesh"},
		"but one beside a cycle":            {pod(c), "cni mesh sys/a"},
		"a claim from another namespace":    {pod(mesh).With(func(p *corev1.Pod) { p.Namespace = "default" }), "cni mesh sys/cni"},
		"a claim with another UID":          {pod(mesh).With(func(p *corev1.Pod) { p.OwnerReferences[0].UID = "old" }), "cni mesh sys/cni"},
	})
}

func FuzzAnnotations(f *testing.F) {
	for list := range badRequires {
		f.Add(list, "*")
	}
	f.Add("gpu, sys/logs", "cni\r\nmesh")
	r := newResolver(f, threeAgents, build.Agent("sys/logs").DaemonSet())
	f.Fuzz(func(t *testing.T, requires, skip string) {
		needed, err := r.Of(requiring(requires).Annotate(SkipAnnotation, skip).Pod, r.Policy.All())
		if err != nil {
			require.Less(t, len(err.Error()), 1000)
			require.False(t, strings.ContainsFunc(err.Error(), func(r rune) bool { return r == '%' || !strconv.IsPrint(r) }), "%q", err)
			return
		}
		require.Zero(t, needed.Agents.Without(r.Policy.All()))
		require.LessOrEqual(t, len(needed.DaemonSets), 1)
		padded, err := r.Of(requiring(fmt.Sprintf(" ,\n%s ,", strings.ReplaceAll(requires, ",", " , "))).Annotate(SkipAnnotation, skip+",").Pod, r.Policy.All())
		require.NoError(t, err)
		require.Equal(t, needed, padded, "spaces and empty items must not matter")
	})
}

func BenchmarkOfWithAllPresets(b *testing.B) {
	r, pod := newResolver(b, ""), build.Pod("web").Label("app", "web").Container("sidecar").Pod
	for b.Loop() {
		if _, err := r.Of(pod, r.Policy.All()); err != nil {
			b.Fatal(err)
		}
	}
}

func TestARequiredPresetThatIsNotConfiguredNeedsEachOfItsPartsOnTheNode(t *testing.T) {
	forOS := func(name, os string) *appsv1.DaemonSet {
		return build.Agent(name).Select(corev1.LabelOSStable, os).DaemonSet()
	}
	r := newResolver(t, "agents: [{name: other, csiDriver: d}]",
		forOS("kube-system/csi-secrets-store", "linux"), forOS("kube-system/csi-secrets-store-windows", "windows"),
		forOS("kube-system/aks-secrets-store-provider-azure", "linux"), forOS("kube-system/ebs-csi-node", "linux"), forOS("kube-system/kube-proxy", "linux"))
	for preset, want := range map[string]string{
		"secrets-store": "[kube-system/aks-secrets-store-provider-azure kube-system/csi-secrets-store]",
		"ebs-csi":       "[kube-system/ebs-csi-node]",
		"kube-proxy":    "[]",
	} {
		needed, err := r.Of(build.Pod("p").Annotate(RequiresAnnotation, preset).Pod, policy.Set{})
		require.NoError(t, err)
		assert.Equal(t, want, fmt.Sprint(needed.Everywhere), preset)
	}
	_, err := r.Of(build.Pod("p").Annotate(RequiresAnnotation, "csi").Pod, policy.Set{})
	assert.ErrorContains(t, err, "must be among the agents in the args")
}

func TestANeedThatRestsOnAFailedExpressionIsOnlyAssumed(t *testing.T) {
	r := newResolver(t, `{detect: false, agents: [{name: mesh, daemonSets: [{namespace: mesh}], pods: {expression: "pod.metadata.labels.mesh == 'on'"}}]}`)
	for pod, assumed := range map[build.PodBuilder]bool{build.Pod("unlabelled"): true, build.Pod("meshed").Label("mesh", "on"): false} {
		needed, err := r.Of(pod.Pod, r.Policy.All())
		require.NoError(t, err)
		assert.True(t, needed.Agents.Has(0))
		assert.Equal(t, assumed, needed.Assumed.Has(0), pod.Name)
	}
}
