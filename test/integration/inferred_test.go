package integration

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

func TestInferredNeedsAreWaitedForAndExplained(t *testing.T) {
	s := newStory(t, cluster.Options{})
	mesh, tracer := build.Agent("kube-system/mesh").PodNetwork().Writes("/etc/cni/net.d").DaemonSet(), build.Agent("kube-system/tracer").Writes("/var/tracer").DaemonSet()
	unused := build.Agent("kube-system/unused").Writes("/var/unused").DaemonSet()
	s.create(mesh, tracer, unused, build.LocalService(tracer), &nodev1.RuntimeClass{ObjectMeta: metav1.ObjectMeta{Name: "sandbox"}, Handler: "kata"})
	s.install(shipped(t, "install.yaml"))
	s.join(build.Node("new").With(func(n *corev1.Node) { n.Status.RuntimeHandlers = []corev1.NodeRuntimeHandler{{Name: "runc"}} }), mesh, tracer, unused)
	plain, mounts := build.Pod("plain").Needs(mesh), build.Pod("mounts").HostNetwork().Mounts("/var/tracer/lib").Needs(tracer)
	dials := build.Pod("dials").HostNetwork().Env("OTLP", "http://tracer.kube-system:4317").Needs(tracer)
	sandboxed := build.Pod("sandboxed").HostNetwork().Needs().With(func(pod *corev1.Pod) { pod.Spec.RuntimeClassName = new("sandbox") })
	early := build.Pod("early").Scheduler(corev1.DefaultSchedulerName).HostNetwork().Mounts("/var/tracer").Needs()
	s.create(plain, mounts, dials, sandboxed, early)
	s.holds(4)
	s.metricIs(`daemongate_waiting_pods{agent="host-path",reason="warming"}`, 1)
	s.metricIs(`daemongate_nodes{agent="cni-plugin",state="warming"}`, 1)
	s.cliSays("explain mounts", 1, "host-path +yes +mounts /var/tracer/lib, which kube-system/tracer writes")
	s.cliSays("explain dials", 1, `local-endpoint +yes +has tracer.kube-system in "OTLP"`)
	s.cliSays("explain sandboxed", 1, "runtime +yes +has RuntimeClass sandbox, whose handler is kata", "kata: handler not listed")
	s.cliSays("status", 0, "cni-plugin +0 +1 +0 +0 +kube-system/mesh", "new +(host-path|local-endpoint) +warming .* tracer-")
	s.cliSays("check --live", 0, "host-path .* kube-system/tracer, kube-system/unused", "runtime .* handler kata")
	s.cliSays("audit", 1, "early +new +host-path")

	s.agentIs(build.Ready, "new", mesh, tracer)
	s.isBound("new", plain, mounts, dials)
	s.waits("agent runtime", sandboxed)
	require.NoError(t, s.ChangeNodeStatus(s.ctx, "new", func(n *corev1.Node) { n.Status.RuntimeHandlers[0].Name = "kata" }))
	s.isBound("new", sandboxed)
	s.cliSays("status", 0, "No node waits for an agent")
}

func TestWithAnOldRoleOnlyTheRuleRuntimeIsOff(t *testing.T) {
	s := newStory(t, cluster.Options{})
	objects := shipped(t, "install.yaml")
	s.apply(objects)
	require.NoError(t, cluster.Change(s.ctx, s.Client.RbacV1().ClusterRoles(), "daemongate", func(role *rbacv1.ClusterRole) {
		role.Rules = slices.DeleteFunc(role.Rules, func(rule rbacv1.PolicyRule) bool { return slices.Contains(rule.Resources, "runtimeclasses") })
	}))
	s.create(&nodev1.RuntimeClass{ObjectMeta: metav1.ObjectMeta{Name: "sandbox"}, Handler: "kata"},
		build.Node("node").With(func(n *corev1.Node) { n.Status.RuntimeHandlers = []corev1.NodeRuntimeHandler{{Name: "runc"}} }))
	s.startReplica("", objects)
	s.logs("the rule runtime is off")
	pod := build.Pod("sandboxed").Needs().With(func(pod *corev1.Pod) { pod.Spec.RuntimeClassName = new("sandbox") })
	s.create(pod)
	s.isBound("node", pod)
}

func TestAnAgentThatRunsOnNoNodeIsNotShownAsReady(t *testing.T) {
	s := newStory(t, cluster.Options{})
	s.create(build.Agent("kube-system/cilium").Select("runs", "nowhere").DaemonSet(), build.Node("node"))
	s.install(shipped(t, "install.yaml"))
	s.metricIs(`daemongate_nodes{agent="cilium",state="ready"}`, 0)
	s.cliSays("status", 0, `cilium +0 +0 +0 +0 +kube-system/cilium \(runs on no node\)`)
	s.cliSays("check --live", 0, "cilium +true +- +0 +kube-system/cilium")
}
