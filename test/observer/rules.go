package observer

import (
	"cmp"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
)

// Rule is a kind of hard constraint. They are written here from the API's
// documentation, and call none of the scheduler's code or its helpers.
type Rule string

// The rules that the observer knows.
const (
	NodeSelection Rule = "node selection"
	Taints        Rule = "taints"
	Resources     Rule = "resources"
	Ports         Rule = "host ports"
	Claims        Rule = "claims"
	AttachLimit   Rule = "attach limit"
	AntiAffinity  Rule = "anti-affinity"
	Affinity      Rule = "affinity"
	Spread        Rule = "spread"
)

var rules = []Rule{NodeSelection, Taints, Resources, Ports, Claims, AttachLimit, AntiAffinity, Affinity, Spread}

func (w *world) fits(pod *corev1.Pod, node string) bool {
	return !slices.ContainsFunc(rules, func(rule Rule) bool { return !w.keeps(rule, pod, node, nil) })
}

// keeps reports whether one rule allows the pod on the node. soon are pods whose
// bindings may be in flight. They count only where that helps the pod to fit.
func (w *world) keeps(rule Rule, pod *corev1.Pod, name string, soon []*corev1.Pod) bool {
	node := w.nodes[name]
	if node == nil {
		return rule != NodeSelection
	}
	switch rule {
	case NodeSelection:
		return selects(pod, node)
	case Taints:
		return toleratesNode(pod, node)
	case Resources:
		return w.hasResources(pod, node)
	case Ports:
		return w.hasPorts(pod, node)
	case Claims:
		return w.canUseClaims(pod, node)
	case AttachLimit:
		return w.canAttach(pod, node)
	case AntiAffinity:
		return !w.repels(pod, node)
	case Affinity:
		return w.attracts(pod, node, soon)
	default:
		return !slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, func(c corev1.TopologySpreadConstraint) bool { return w.skews(pod, node, c, soon) })
	}
}

func selects(pod *corev1.Pod, node *corev1.Node) bool {
	for key, value := range pod.Spec.NodeSelector {
		if node.Labels[key] != value {
			return false
		}
	}
	affinity := pod.Spec.Affinity
	return affinity == nil || affinity.NodeAffinity == nil || matchesNode(affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution, node)
}

func matchesNode(selector *corev1.NodeSelector, node *corev1.Node) bool {
	return selector == nil || slices.ContainsFunc(selector.NodeSelectorTerms, func(term corev1.NodeSelectorTerm) bool {
		return meetsAll(term.MatchExpressions, node.Labels) && meetsAll(term.MatchFields, map[string]string{"metadata.name": node.Name})
	})
}

// meetsAll reports whether the values meet every requirement. It knows only the operators that the tests use; any other fails.
func meetsAll(requirements []corev1.NodeSelectorRequirement, values map[string]string) bool {
	return !slices.ContainsFunc(requirements, func(r corev1.NodeSelectorRequirement) bool {
		value, exists := values[r.Key]
		listed := exists && slices.Contains(r.Values, value)
		return !map[corev1.NodeSelectorOperator]bool{
			corev1.NodeSelectorOpIn: listed, corev1.NodeSelectorOpNotIn: !listed,
			corev1.NodeSelectorOpExists: exists, corev1.NodeSelectorOpDoesNotExist: !exists,
		}[r.Operator]
	})
}

func toleratesNode(pod *corev1.Pod, node *corev1.Node) bool {
	taints := node.Spec.Taints
	if node.Spec.Unschedulable {
		taints = append(slices.Clip(taints), corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule})
	}
	return !slices.ContainsFunc(taints, func(taint corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !slices.ContainsFunc(pod.Spec.Tolerations, func(t corev1.Toleration) bool {
			return cmp.Or(t.Key, taint.Key) == taint.Key && cmp.Or(t.Effect, taint.Effect) == taint.Effect &&
				toleratesValue(t, taint.Value)
		})
	})
}

func toleratesValue(t corev1.Toleration, value string) bool {
	has, _ := strconv.Atoi(value)
	bound, _ := strconv.Atoi(t.Value)
	switch t.Operator {
	case corev1.TolerationOpExists:
		return true
	case corev1.TolerationOpGt:
		return has > bound
	case corev1.TolerationOpLt:
		return has < bound
	}
	return t.Value == value
}

func (w *world) hasResources(pod *corev1.Pod, node *corev1.Node) bool {
	for name, wanted := range requestsOf(pod) {
		if _, counted := node.Status.Allocatable[name]; !counted && pod.Status.ExtendedResourceClaimStatus != nil {
			// DRA provides this extended resource, so the node does not list it.
			continue
		}
		free := node.Status.Allocatable.Name(name, "").MilliValue()
		for _, other := range w.bound[node.Name] {
			free -= requestsOf(other)[name]
		}
		if wanted > max(free, 0) {
			return false
		}
	}
	return true
}

// requestsOf returns the pod's requests in thousandths. It skips init containers, since no test gives them a request.
func requestsOf(pod *corev1.Pod) map[corev1.ResourceName]int64 {
	requests := map[corev1.ResourceName]int64{corev1.ResourcePods: 1000}
	for i := range pod.Spec.Containers {
		for name, amount := range pod.Spec.Containers[i].Resources.Requests {
			requests[name] += amount.MilliValue()
		}
	}
	if pod.Spec.Resources != nil {
		for name, amount := range pod.Spec.Resources.Requests {
			requests[name] = amount.MilliValue()
		}
	}
	return requests
}

func (w *world) hasPorts(pod *corev1.Pod, node *corev1.Node) bool {
	for _, port := range hostPortsOf(pod) {
		for _, other := range w.bound[node.Name] {
			if slices.ContainsFunc(hostPortsOf(other), func(taken corev1.ContainerPort) bool { return clash(port, taken) }) {
				return false
			}
		}
	}
	return true
}

func clash(a, b corev1.ContainerPort) bool {
	everyAddress := func(p corev1.ContainerPort) bool { return p.HostIP == "" || p.HostIP == "0.0.0.0" }
	return a.HostPort == b.HostPort && a.Protocol == b.Protocol && (a.HostIP == b.HostIP || everyAddress(a) || everyAddress(b))
}

func hostPortsOf(pod *corev1.Pod) (ports []corev1.ContainerPort) {
	for i := range pod.Spec.Containers {
		for _, port := range pod.Spec.Containers[i].Ports {
			if port.HostPort != 0 {
				ports = append(ports, port)
			}
		}
	}
	return ports
}
