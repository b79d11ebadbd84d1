package needs

import (
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Under whole-cluster routing the chart's policy marks such pods, by the same signs: see _routing.tpl.
// The only scheduler has no routing, so it looks for itself.
var (
	systemNamespaces = sets.New("kube-system", "calico-system", "tigera-operator", "istio-system", "linkerd", "linkerd-cni", "karpenter", "kyverno", "kueue-system", "gatekeeper-system")
	dependencies     = sets.New("kube-dns", "coredns", "node-local-dns", "calico-kube-controllers", "istiod", "konnectivity-agent", "volcano-admission")
	operatorName     = regexp.MustCompile(`(^|-)(operator|webhook|admission-controller|cluster-autoscaler)$`)
)

// agentsMayDependOn reports whether the pod starts ahead of the agents that every pod needs, the CNI aside.
func (r *Resolver) agentsMayDependOn(pod *corev1.Pod) bool {
	if said, annotated := pod.Annotations[BootstrapAnnotation]; annotated || !r.Policy.OnlyScheduler {
		return said == "true"
	}
	named := func(matches func(string) bool, keys ...string) bool {
		return slices.ContainsFunc(keys, func(key string) bool { return matches(pod.Labels[key]) })
	}
	if named(dependencies.Has, "app.kubernetes.io/name", "k8s-app", "app", "name") {
		return true
	}
	// kube-proxy, a CNI and a cloud's controller bring the node itself up.
	initializesNode := func(t corev1.Toleration) bool { return t.Key == "node.cloudprovider.kubernetes.io/uninitialized" }
	if pod.Spec.HostNetwork && (pod.Spec.PriorityClassName == "system-node-critical" || pod.Labels["k8s-app"] == "kube-proxy" || slices.ContainsFunc(pod.Spec.Tolerations, initializesNode)) {
		return true
	}
	return DaemonSetOf(pod) == nil && (systemNamespaces.Has(pod.Namespace) || strings.HasPrefix(pod.Spec.PriorityClassName, "system-") ||
		named(func(value string) bool { return value != "" }, "control-plane", "linkerd.io/control-plane-component") ||
		named(operatorName.MatchString, "app.kubernetes.io/name", "app.kubernetes.io/component", "app", "name"))
}
