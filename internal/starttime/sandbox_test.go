package starttime

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/test/build"
)

func nodeReadyAt(seconds int, kubelet string) *corev1.Node {
	node := build.Node("n").Node
	node.Status.Conditions[0].LastTransitionTime, node.Status.NodeInfo.KubeletVersion = metav1.NewTime(at(seconds)), kubelet
	return node
}

func TestAnOldKubeletReportsASandboxOnlyAfterThePull(t *testing.T) {
	pod := build.Pod("p").Status(build.Ready, at(40)).With(func(p *corev1.Pod) { p.Status.StartTime = &metav1.Time{Time: at(5)} }).Pod
	assert.Equal(t, Start{Earliest: at(40), Latest: at(40)}, StartOf(pod, nodeReadyAt(0, "v1.36.0")))

	old := nodeReadyAt(0, "v1.35.4-eks-1")
	start := StartOf(pod, old)
	assert.Equal(t, Start{Earliest: at(5), Latest: at(40)}, start)
	assert.Equal(t, Start{Earliest: at(5), Latest: at(6)}, WithPull(start, at(6), old))
	assert.Equal(t, start, WithPull(start, time.Time{}, old))
	assert.Equal(t, start, WithPull(start, at(6), nodeReadyAt(20, "v1.35.4")), "the node may have rebooted since the pull")
}

func TestWhichCNIASandboxVouchesFor(t *testing.T) {
	daemon := func(name string) needs.Daemon {
		ds := build.Agent("kube-system/" + name).DaemonSet()
		return needs.Daemon{DaemonSet: ds, Pods: []*corev1.Pod{build.DaemonPod(ds, "n").Status(build.ProbeFailing, at(10)).Pod}}
	}
	for name, c := range map[string]struct {
		agent, beside string
		nodeReady     int
		want          bool
	}{
		"the only CNI":                    {"aws-node", "other", 0, true},
		"the first of two":                {"aws-node", "calico-node", 0, true},
		"Calico alone":                    {"calico-node", "other", 0, true},
		"Calico for policy":               {"calico-node", "aws-node", 0, false},
		"Cilium, which made the node up":  {"cilium", "other", 15, true},
		"Cilium, on a node that had one":  {"cilium", "other", 5, false},
		"Cilium, on one that has flapped": {"cilium", "other", 600, false},
		"a mesh, whose miss is the point": {"istio-cni-node", "other", 15, false},
	} {
		all := []needs.Daemon{daemon(c.agent), daemon(c.beside)}
		assert.Equal(t, c.want, SandboxProvesService(all[0], all, Start{Earliest: at(12), Latest: at(12)}, nodeReadyAt(c.nodeReady, "")), name)
	}
}
