// Package taints answers all questions about taints: which are for start-up, and which keep a pod off a node.
package taints

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/daemongate/daemongate/internal/config/presets"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/policy"
)

// DriverSuffix follows the name of a CSI driver in its taint.
const DriverSuffix = "/agent-not-ready"

// IsStartup reports whether a taint stands for an agent, as against one of the node's own states or a permanent one.
func IsStartup(p *policy.Policy, key string) bool {
	return strings.HasSuffix(key, DriverSuffix) || (p.IgnoresTaint(key) && !presets.IsLifecycleTaint(key))
}

// Startup returns the start-up taints among the keys.
func Startup(p *policy.Policy, keys []string) []string {
	return slices.DeleteFunc(keys, func(key string) bool { return !IsStartup(p, key) })
}

// KeepsOff reports whether the taint keeps a pod with these tolerations off its node.
func KeepsOff(taint corev1.Taint, tolerations []corev1.Toleration) bool {
	return taint.Effect != corev1.TaintEffectPreferNoSchedule && !kube.Tolerates(tolerations, &taint)
}

// Untolerated returns the keys of the taints that keep a pod with these tolerations off the node. A cordon counts as one.
func Untolerated(tolerations []corev1.Toleration, node *corev1.Node) (keys []string) {
	taints := node.Spec.Taints
	if node.Spec.Unschedulable {
		taints = append(slices.Clip(taints), corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	}
	for _, taint := range taints {
		if KeepsOff(taint, tolerations) {
			keys = append(keys, taint.Key)
		}
	}
	return keys
}

// Allow reports whether neither a cordon nor a taint keeps a pod with these tolerations off the node.
func Allow(tolerations []corev1.Toleration, node *corev1.Node) bool {
	return len(Untolerated(tolerations, node)) == 0
}

// GoesOnceUp reports whether a new node loses the taint as it comes up.
func GoesOnceUp(p *policy.Policy, key string) bool {
	return key == corev1.TaintNodeNotReady || key == corev1.TaintNodeNetworkUnavailable || IsStartup(p, key)
}

// Without returns the node as it will be once the chosen taints are gone. That is the node itself if it has none of them.
func Without(node *corev1.Node, goes func(key string) bool) *corev1.Node {
	chosen := func(taint corev1.Taint) bool { return goes(taint.Key) }
	if !slices.ContainsFunc(node.Spec.Taints, chosen) {
		return node
	}
	later := *node
	later.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), chosen)
	later.Spec.Unschedulable = node.Spec.Unschedulable && !goes(corev1.TaintNodeUnschedulable)
	return &later
}

// SuitsOnceUp returns a test of whether the pod's selectors and tolerations allow a node. It ignores the taints for which passes is true.
func SuitsOnceUp(pod *corev1.Pod, passes func(key string) bool) func(*corev1.Node) bool {
	affinity, tolerations := nodeaffinity.GetRequiredNodeAffinity(pod), pod.Spec.Tolerations
	return func(node *corev1.Node) bool {
		matches, _ := affinity.Match(node)
		return matches && !slices.ContainsFunc(Untolerated(tolerations, node), func(key string) bool { return !passes(key) })
	}
}
