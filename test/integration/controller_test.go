package integration

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/internal/install/placeholders"
	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

const (
	controllerLeading = `leader_election_master_status{name="daemongate-controller"}`
	quickFailover     = "\nleaderElection: {leaseDuration: 6s, renewDeadline: 5s, retryPeriod: 500ms}"
)

// controllerPod is one replica of the chart's controller, with a kubelet that probes it.
type controllerPod struct {
	*story
	pod     *corev1.Pod
	config  string
	process atomic.Pointer[cluster.Server]
}

// addController makes a pod from the Deployment's template on the node, and waits until it is Ready.
func (s *story) addController(objects manifests, name, node string) *controllerPod {
	s.Helper()
	template := find[appsv1.Deployment](s.T, objects.named("daemongate-controller")).Spec.Template
	pod := build.PodBuilder{Pod: &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}}.On(node).Annotate(build.ReadyAfterAnnotation, build.Manual)
	pod.Namespace, pod.Name = "daemongate-system", name
	s.create(pod)
	c := &controllerPod{story: s, pod: pod.Pod, config: find[corev1.ConfigMap](s.T, objects.named("daemongate")).Data["config.yaml"]}
	probing, stop := context.WithCancel(s.ctx)
	s.Cleanup(func() {
		stop()
		assert.NotContains(s, c.process.Load().Log(), "is forbidden", "the controller lacks a right")
		if s.Failed() {
			s.Log(c.process.Load().Tail(20))
		}
	})
	go s.Probe(probing, c.pod, pod.Spec.Containers[0].ReadinessProbe, c.process.Load)
	c.restart()
	return c
}

func (c *controllerPod) restart() {
	c.Helper()
	process, err := c.StartController(c.ctx, c.pod, c.config)
	require.NoError(c, err)
	c.process.Store(process)
	c.readinessIs(corev1.ConditionTrue)
}

func (c *controllerPod) kill() {
	c.Helper()
	c.process.Load().Kill()
	c.readinessIs(corev1.ConditionFalse)
}

func (c *controllerPod) readinessIs(want corev1.ConditionStatus) {
	c.Helper()
	c.eventually(func(t *assert.CollectT) {
		got := map[corev1.PodConditionType]corev1.ConditionStatus{}
		for _, condition := range c.get(t, build.PodBuilder{Pod: c.pod}).Status.Conditions {
			got[condition.Type] = condition.Status
		}
		assert.Equal(t, want, got[corev1.PodReady])
	})
}

// withoutController has the values that turn off all that the controller does by default.
const withoutController = "clusterAutoscaler: {placeholders: false}\nkarpenter: {brake: false}\nrepair: {report: false}\n"

func TestTheControllerHasOnlyTheRightsOfItsFeatures(t *testing.T) {
	renderOnly := func(set string) manifests { return renderChart(t, chartPath(), withoutController, "--set="+set) }
	writesOf := func(set string) (writes []string) {
		objects := renderOnly(set)
		for _, object := range append(objects.named("daemongate-controller"), objects.named(placeholders.Namespace)...) {
			var role struct {
				Rules []struct{ Resources, Verbs []string }
			}
			data, err := object.MarshalJSON()
			require.NoError(t, err)
			require.NoError(t, json.Unmarshal(data, &role))
			for _, rule := range role.Rules {
				for _, verb := range slices.DeleteFunc(rule.Verbs, func(verb string) bool { return verb == "get" || verb == "list" || verb == "watch" }) {
					writes = append(writes, verb+" "+strings.Join(rule.Resources, ","))
				}
			}
		}
		return writes
	}
	always := []string{"create events", "patch events", "create leases", "update leases"}
	assert.Empty(t, render(t, withoutController).named("daemongate-controller"))
	for set, further := range map[string][]string{
		"clusterAutoscaler.placeholders=true":                    {"create pods", "delete pods", "patch pods/status", "patch configmaps"},
		"karpenter.brake=true":                                   {"patch pods/status"},
		"karpenter.replaceStuckNodes=true":                       {"delete nodeclaims", "update configmaps"},
		"karpenter.replaceStuckNodes=true,karpenter.dryRun=true": nil,
		"repair.report=true":                                     nil,
		"repair.enabled=true":                                    {"create pods/eviction"},
	} {
		assert.ElementsMatch(t, append(further, always...), writesOf(set), set)
	}
	assert.Equal(t, render(t, withoutController).named("daemongate"), render(t, "karpenter: {replaceStuckNodes: true}").named("daemongate"), "the scheduler has changed")
}
