package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/internal/install/overrides"
	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

func TestAnOverrideOpensNodesInTheSchedulerAndTheControllerUntilItEnds(t *testing.T) {
	s, mesh := newStory(t, cluster.Options{}), build.Agent("kube-system/istio-cni-node").Writes("/etc/cni/net.d").DaemonSet()
	objects := render(t, "rbac: {operators: [{kind: User, name: on-call}], viewers: [{kind: User, name: viewer}]}"+quickFailover)
	s.create(mesh)
	standby := s.install(objects)
	s.create(build.Node("fixed").Taint("CriticalAddonsOnly", corev1.TaintEffectNoSchedule))
	s.addController(objects, "a", "fixed")
	s.join(registered("a").Label("pool", "a"), mesh)
	s.join(registered("b"), mesh)
	on := func(name, node string) build.PodBuilder {
		return build.Pod(name).Select(corev1.LabelHostname, node).Needs()
	}
	meshed, plain, other := on("meshed", "a").InitContainer("istio-validation"), on("plain", "a"), on("other", "b").Needs(mesh)
	s.create(meshed, plain, other)
	s.holds(3)
	s.isBraked("a")

	for flags, cause := range map[string]string{
		"--agent istio --for 1h --reason x":                  "unknown agent",
		"--agent istio-cni --for 25h --reason x":             "--for must be",
		"--agent istio-cni --for 1h":                         "--reason must say",
		"--agent istio-cni --node= --for 1h --reason x":      "--node is empty",
		"--agent istio-cni --node=node/ --for 1h --reason x": "--node is empty",
		"--agent istio-cni --for 1h --reason x --as viewer":  "rbac.operators",
	} {
		s.cliSays("open "+flags, 2, cause)
	}
	s.cliSays("open --agent istio-cni --selector pool=a --for 1h --reason INC-42 --as on-call", 0, "Opened nodes with pool=a for agent istio-cni")
	s.isBound("a", meshed, plain)
	s.isCleared("a")
	s.isBraked("b")
	s.metricIs(`daemongate_unready_binds_total{agent="istio-cni",reason="override"}`, 1)
	s.hasEvent("OverrideStarted", overrides.Name, `"on-call" opened nodes with pool=a for agent istio-cni`)
	s.cliSays("status --as viewer", 0, `istio-cni +nodes with pool=a +\w+ +on-call +INC-42`, `a +istio-cni .*\(open by an override\)`)

	s.kubectl("patch", "configmap", overrides.Name, "-n", "daemongate-system", "--type=merge", "-p", `{"data": {"typo": "agent: '*'\nnodes: b"}}`)
	s.hasEvent("OverrideInvalid", overrides.Name, "Key typo is ignored")
	s.cliSays("status", 1, "Key typo of ConfigMap daemongate-overrides is ignored")
	s.scheduler.Kill()
	s.scheduler = standby
	s.metricIs(`daemongate_overrides{agent="istio-cni"}`, 1)
	s.metricIs("daemongate_invalid_overrides", 1)
	s.isBound("a", s.replicas(1, on("after-failover", "a"))...)
	s.waits("istio-cni", other)

	s.cliSays("close --all-agents --as on-call", 0, "Closed nodes with pool=a")
	s.metricIs("daemongate_invalid_overrides", 0)
	s.isBraked("a")
	s.cliSays("open --all-agents --node a --for 10s --reason brief --as on-call", 0, "Opened node a for all agents")
	s.eventually(func(t *assert.CollectT) { assert.Len(t, s.events(t, "OverrideEnded", overrides.Name), 2) })
	s.waits("istio-cni", s.replicas(1, on("too-late", "a").Needs(mesh))...)
}

func TestWhatGetsPastTheGateLeavesATrace(t *testing.T) {
	s, _ := withCNI(t, "")
	s.join(build.Node("new"), cniDaemonSet())
	s.metricIs(`daemongate_nodes{agent="cni",state="warming"}`, 1)
	s.create(
		build.Pod("skips").Annotate("daemongate.io/skip", "cni").Needs(), build.Pod("foreign").Scheduler(corev1.DefaultSchedulerName).Needs(),
		build.Pod("misspelt").Annotate("daemongate.io/require", "cni"),
	)
	s.metricIs(`daemongate_unready_binds_total{agent="cni",reason="skip"}`, 1)
	s.metricIs(`daemongate_ungated_binds_total{agent="cni"}`, 1)
	s.hasEvent("UnknownAnnotation", "misspelt", `did you mean "daemongate.io/requires"`)
	team := build.Namespace("team")
	team.Annotations = map[string]string{"daemongate.io/required": "cni"}
	s.create(team)
	s.hasEvent("UnknownAnnotation", "team", `did you mean "daemongate.io/requires"`)
	s.eventually(func(t *assert.CollectT) { assert.Len(t, s.events(t, "Skipped", "skips"), 1) })
}
