package agentreadiness

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/daemongate/daemongate/test/build"
)

func TestAListedAgentLeavesDetectionOnAndKeepsItsOwnSettings(t *testing.T) {
	var list []string
	for i := range 63 {
		list = append(list, fmt.Sprintf("{name: a%d, optional: true, daemonSets: [{namespace: infra, name: a%[1]d}]}", i))
	}
	list = append(list, "{name: last, daemonSets: [{namespace: kube-system, name: aws-node}], failOpenAfter: 1m}")
	inWorld(t, setup{args: "agents: [" + strings.Join(list, ", ") + "]"}, func(w *world) {
		cilium, awsNode := agent("cilium"), agent("aws-node")
		w.create(cilium, awsNode)
		w.join(build.Node("a"), build.ProbeFailing, cilium, awsNode)
		w.wait(time.Second)
		web := w.submit(1, build.Pod("web"))
		assert.Contains(w, messageOf(w.newest(web[0])), "agent last is warming")
		w.wait(2 * time.Minute)
		require.Zero(w, w.bound(web), "Cilium is detected")
		w.agentIs(build.Ready, "a", cilium)
		w.wait(calm)
		assert.Equal(w, 1, w.bound(web), "the preset aws-node must not override the listed agent's failOpenAfter")
	})
}

func TestAGPUNodeThatItsOperatorLeavesAloneIsOpen(t *testing.T) {
	for label, open := range map[string]bool{"nvidia.com/gpu.deploy.operands": true, "nvidia.com/gpu.deploy.operator-validator": true, "other": false} {
		inWorld(t, setup{}, func(w *world) {
			node := build.Node("gpu").Label(label, "false")
			node.Status.Allocatable["nvidia.com/gpu"] = resource.MustParse("1")
			w.create(node, build.Agent("gpu-operator/nvidia-operator-validator").Select("nvidia.com/gpu.deploy.operator-validator", "true").DaemonSet())
			w.wait(time.Second)
			training := build.Pod("training").With(func(p *corev1.Pod) {
				p.Spec.Containers[0].Resources.Limits = corev1.ResourceList{"nvidia.com/gpu": resource.MustParse("1")}
			})
			assert.Equal(w, open, w.bound(w.submit(1, training)) == 1, label)
		})
	}
}

func TestATracedPodDoesNotWaitLongForADatadogThatIsNeverReady(t *testing.T) {
	inWorld(t, setup{}, func(w *world) {
		datadog := build.Agent("datadog/datadog").DaemonSet()
		w.create(datadog)
		w.join(build.Node("node"), build.ProbeFailing, datadog)
		w.wait(time.Second)
		traced := w.submit(1, build.Pod("traced").HostPath("/var/run/datadog"))
		w.wait(time.Minute)
		require.Zero(w, w.bound(traced))
		w.wait(55 * time.Second)
		assert.Equal(w, 1, w.bound(traced))
	})
}

func TestABrokenSecretsProviderDoesNotBlockTheUsersOfAnother(t *testing.T) {
	const driverName = "secrets-store.csi.k8s.io"
	for name, c := range map[string]struct {
		aws, vault build.State
		// boundAfter is zero for never.
		boundAfter time.Duration
	}{
		"it crashes":        {build.Ready, build.CrashLoopBackOff, 5 * time.Second},
		"it is starting":    {build.Ready, build.ProbeFailing, 65 * time.Second},
		"none of them work": {build.CrashLoopBackOff, build.CrashLoopBackOff, 0},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, setup{}, func(w *world) {
				driver := agent("csi-secrets-store")
				aws := build.Agent("kube-system/aws").DaemonSet("app=secrets-store-csi-driver-provider-aws")
				vault := build.Agent("vault/provider").DaemonSet("app.kubernetes.io/name=vault-csi-provider")
				w.create(driver, aws, vault, build.CSINode("node", driverName))
				w.join(build.Node("node"), build.Ready, driver)
				w.create(build.DaemonPod(aws, "node").Status(c.aws, time.Now()), build.DaemonPod(vault, "node").Status(c.vault, time.Now()))
				w.wait(time.Second)
				app := w.submit(1, build.Pod("app").InlineCSI(driverName))
				w.wait(max(cmp.Or(c.boundAfter, 10*time.Minute)-10*time.Second, 0))
				require.Zero(w, w.bound(app))
				w.wait(10 * time.Second)
				assert.Equal(w, c.boundAfter > 0, w.bound(app) == 1)
			})
		})
	}
}
