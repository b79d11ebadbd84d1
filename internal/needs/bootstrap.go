package needs

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
	return pod.Annotations[BootstrapAnnotation] == "true" || (r.Policy.OnlyScheduler && looksLikeDependency(pod))
}

// looksLikeDependency goes by the annotation, or else by the signs of a controller, a webhook or a part of the network.
func looksLikeDependency(pod *corev1.Pod) bool {
	if said, annotated := pod.Annotations[BootstrapAnnotation]; annotated {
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
		metav1.HasLabel(pod.ObjectMeta, "control-plane") || metav1.HasLabel(pod.ObjectMeta, "linkerd.io/control-plane-component") ||
		named(operatorName.MatchString, "app.kubernetes.io/name", "app.kubernetes.io/component", "app", "name"))
}

// runsOnAnyNode reports whether the pod is a log shipper's or the like, which is needed most on a broken node and passed every start-up taint.
// It starts ahead as a bootstrap pod does, unless its DaemonSet has asked for daemongate by name.
func (s *subject) runsOnAnyNode() bool {
	if _, annotated := s.pod.Annotations[BootstrapAnnotation]; annotated || s.owner == nil || !s.ownerAgents.IsEmpty() {
		return false
	}
	return cmp.Or(s.owner.Spec.Template.Spec.SchedulerName, corev1.DefaultSchedulerName) == corev1.DefaultSchedulerName &&
		slices.ContainsFunc(s.pod.Spec.Tolerations, func(t corev1.Toleration) bool {
			return t.Key == "" && t.Operator == corev1.TolerationOpExists && (t.Effect == "" || t.Effect == corev1.TaintEffectNoSchedule)
		})
}
