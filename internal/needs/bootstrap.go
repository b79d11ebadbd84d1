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

// These are the signs of a pod that agents may depend on. Under whole-cluster routing, the chart's policy annotates such pods by the same
// signs: see _routing.tpl. As the only scheduler, daemongate has no routing policy, so it checks the signs itself.
var (
	systemNamespaces = sets.New("kube-system", "calico-system", "tigera-operator", "istio-system", "linkerd", "linkerd-cni", "karpenter", "kyverno", "kueue-system", "gatekeeper-system")
	dependencies     = sets.New("kube-dns", "coredns", "node-local-dns", "calico-kube-controllers", "istiod", "konnectivity-agent", "volcano-admission")
	operatorName     = regexp.MustCompile(`(^|-)(operator|webhook|admission-controller|cluster-autoscaler)$`)
)

// agentsMayDependOn reports whether the pod is a bootstrap pod. Of the agents that every pod needs, such a pod waits only for the CNI.
func (r *Resolver) agentsMayDependOn(pod *corev1.Pod) bool {
	return pod.Annotations[BootstrapAnnotation] == "true" || (r.Policy.OnlyScheduler && looksLikeDependency(pod))
}

// looksLikeDependency reports whether the pod looks like a controller, a webhook or a part of the network.
// The bootstrap annotation, if it is set, decides instead.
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

// runsOnAnyNode reports whether the pod is a DaemonSet's that tolerates every taint, such as a log shipper. No start-up taint held it back,
// and it is needed most on a broken node, so it counts as a bootstrap pod. The exceptions are an agent's pod, a pod with the bootstrap
// annotation, and one whose DaemonSet names a scheduler other than the default.
func (s *subject) runsOnAnyNode() bool {
	if _, annotated := s.pod.Annotations[BootstrapAnnotation]; annotated || s.owner == nil || !s.ownerAgents.IsEmpty() {
		return false
	}
	return cmp.Or(s.owner.Spec.Template.Spec.SchedulerName, corev1.DefaultSchedulerName) == corev1.DefaultSchedulerName &&
		slices.ContainsFunc(s.pod.Spec.Tolerations, func(t corev1.Toleration) bool {
			return t.Key == "" && t.Operator == corev1.TolerationOpExists && (t.Effect == "" || t.Effect == corev1.TaintEffectNoSchedule)
		})
}
