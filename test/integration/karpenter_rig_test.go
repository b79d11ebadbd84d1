//go:build karpenter

package integration

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

var karpenter = autoscaler{"karpenter.sh/nodepool", func(r *rig) *cluster.Process {
	process, err := r.StartKarpenter(r.ctx)
	require.NoError(r, err)
	r.apply(r.parse("{apiVersion: karpenter.kwok.sh/v1alpha1, kind: KWOKNodeClass, metadata: {name: default}}"))
	claims := dynamicinformer.NewFilteredDynamicInformer(dynamic.NewForConfigOrDie(r.Config), karpenterAPI.WithResource("nodeclaims"), "", 0, nil, nil).Informer()
	_, err = claims.AddEventHandler(kube.Handler(func(_, claim *unstructured.Unstructured) {
		r.with(func() { r.pools[claim.GetLabels()[r.autoscaler.poolLabel]].launched.Insert(claim.GetName()) })
	}, func(*unstructured.Unstructured) {}))
	require.NoError(r, err)
	go claims.RunWithContext(r.Context())
	return process
}}

// addPool makes a NodePool of 4-CPU machines, unless a size is given, and a Deployment for it.
func (r *rig) addPool(p *pool, pod build.PodBuilder, cpus ...int) {
	r.Helper()
	name, taints := pod.Name, ""
	if r.setup == withTaint {
		taints = "{key: " + startUpTaint + ", effect: NoSchedule}"
	}
	r.apply(r.parse(fmt.Sprintf(`
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: %s}
spec:
  disruption: {consolidationPolicy: WhenEmpty, consolidateAfter: 0s}
  template:
    spec:
      nodeClassRef: {group: karpenter.kwok.sh, kind: KWOKNodeClass, name: default}
      startupTaints: [%s]
      requirements: %s`, name, taints, machines(append(cpus, 4)[0]))))
	r.track(name, p)
	r.runWorkload(pod.Select(karpenter.poolLabel, name), p.replicas)
}

func machines(cpus ...int) string {
	var types []string
	for _, count := range cpus {
		types = append(types, fmt.Sprintf("c-%dx-amd64-linux", count))
	}
	return fmt.Sprintf(`[{"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]},
        {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["%s"]}]`, strings.Join(types, `", "`))
}

func (r *rig) patchPool(name, spec string) {
	r.Helper()
	_, err := r.karpenters("nodepools").Patch(r.ctx, name, types.MergePatchType, []byte(`{"spec": `+spec+`}`), metav1.PatchOptions{})
	require.NoError(r, err)
}

// settles waits until each pool's pods all serve, on nodes that Karpenter has marked initialized.
func (r *rig) settles(pools ...string) {
	r.Helper()
	for _, name := range pools {
		r.until("pool "+name+" settles", func() bool {
			return r.serving(name) == r.pools[name].replicas && !slices.ContainsFunc(r.nodesOf(name), func(n *corev1.Node) bool {
				return n.Labels["karpenter.sh/initialized"] == "" || n.DeletionTimestamp != nil
			})
		})
	}
}
