package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

const requires, skip = "daemongate.io/requires", "daemongate.io/skip"

func TestAuditBlocksNothingAndReportsWhatWouldHaveWaited(t *testing.T) {
	s := newStory(t, cluster.Options{})
	cilium := build.Agent("kube-system/cilium").DaemonSet()
	s.create(cilium)
	s.runExample("audit.yaml")
	s.join(build.Node("new"), cilium)
	web, onHost, typo := build.Pod("web").Needs(), build.Pod("on-host").HostNetwork(), build.Pod("typo").Annotate(requires, "secret-text")
	s.create(onHost, web, typo)

	s.isBound("new", web, onHost, typo)
	s.hasEvent("WouldWait", "web", "agent cilium is warming")
	s.hasEvent("WouldWait", "typo", `unknown agent "secret-text"`)
	assert.Empty(t, s.events(t, "WouldWait", "on-host"))
	s.metricIs(`daemongate_unready_binds_total{agent="cilium",reason="audit"}`, 1)
	s.metricIs(`daemongate_unready_binds_total{agent="(annotation)",reason="audit"}`, 1)
}

func TestAHeldPodTakesItsNodeWhenThatFailsOpen(t *testing.T) {
	s, cni := newStory(t, cluster.Options{}), cniDaemonSet()
	s.create(cni)
	s.run(cniArgs + "\n    failOpenAfter: 5s")
	pod := build.Pod("web").Needs()
	s.create(pod)
	s.join(build.Node("broken").CPU("64"), cni)

	s.isBound("broken", pod)
	s.hasEvent("FailedOpen", "web", "agent cni")
	s.metricIs(`daemongate_unready_binds_total{agent="cni",reason="fail_open"}`, 1)
	s.metricIs(`daemongate_nodes{agent="cni",state="stuck"}`, 1)

	s.joinReady(build.Node("ready"), cni)
	s.isBound("ready", s.replicas(5, build.Pod("later").Needs(cni))...)
}

func TestARolloutBlocksNothingOnANodeOlderThanMaxNodeAge(t *testing.T) {
	s, cni := newStory(t, cluster.Options{}), cniDaemonSet()
	s.create(cni)
	s.run(cniArgs + "\n    maxNodeAge: 1s")
	s.joinReady(build.Node("old"), cni)
	s.agentIs(build.ImagePullBackOff, "old", cni)
	s.metricIs(`daemongate_nodes{agent="cni",state="warming"}`, 1)

	pod := build.Pod("web").Needs()
	s.create(pod)
	s.isBound("old", pod)
	s.metricIs(`daemongate_unready_binds_total{agent="cni",reason="node_age"}`, 1)
}

func TestPresetsAreDetectedLiveAndOnlyWhereTheyBelong(t *testing.T) {
	s := newStory(t, cluster.Options{})
	s.start(cluster.SchedulerOptions{})
	s.logs("No agent is installed")
	before := build.Pod("before")
	s.create(build.Agent("default/cilium").DaemonSet(), build.Agent("kube-system/kube-proxy").DaemonSet(), build.Node("node"), before)
	s.isBound("node", before)

	cilium := build.Agent("kube-system/cilium").DaemonSet()
	s.create(cilium)
	s.logs(`"Detected agent" logger="AgentReadiness" agent="cilium" daemonSets=["kube-system/cilium"]`)
	after := build.Pod("after")
	s.create(after)
	s.waits("agent cilium", after)

	require.NoError(t, s.Client.AppsV1().DaemonSets("kube-system").Delete(s.ctx, "cilium", metav1.DeleteOptions{}))
	s.isBound("node", after)
}
