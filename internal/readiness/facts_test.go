package readiness

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/test/build"
)

func TestShouldRunAgreesWithTheDaemonSetController(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	effect := func() corev1.TaintEffect {
		return corev1.TaintEffect(pick("NoSchedule", "PreferNoSchedule", "NoExecute"))
	}
	for range 5000 {
		node := build.Node(pick("a", "b")).Label("pool", pick("x", "y"))
		for range random.IntN(3) {
			node.Taint(pick("gpu", "spot", corev1.TaintNodeNotReady, corev1.TaintNodeNetworkUnavailable), effect())
		}
		ds := build.Agent("kube-system/cni").TolerateNone().With(func(p *corev1.Pod) {
			p.Spec.NodeName, p.Spec.HostNetwork = pick("", "", "a"), random.IntN(2) == 0
			if pool := pick("", "x"); pool != "" {
				p.Spec.NodeSelector = map[string]string{"pool": pool}
			}
			for range random.IntN(3) {
				p.Spec.Tolerations = append(p.Spec.Tolerations, corev1.Toleration{Key: pick("", "gpu"), Operator: corev1.TolerationOpExists, Effect: effect()})
			}
		}).DaemonSet()

		start, _ := kube.ShouldRun(node.Node, ds)
		facts := nodeFacts{settled: node.Node}
		require.Equal(t, start, facts.shouldRun(newDaemonSet(ds, &policy.Policy{})), "%v\n%v", node.Node, ds)
	}
}

func TestShouldRunAllocatesNothingOnAPlainNode(t *testing.T) {
	facts, ds := nodeFacts{settled: build.Node("a").Node}, newDaemonSet(build.Agent("kube-system/cni").DaemonSet(), &policy.Policy{})
	assert.Zero(t, testing.AllocsPerRun(10, func() { facts.shouldRun(ds) }))
}
