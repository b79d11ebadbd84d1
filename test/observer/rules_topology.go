package observer

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
)

// boundPods yields each bound pod with its node. It leaves out the pods of a node that is gone.
func (w *world) boundPods(yield func(*corev1.Pod, *corev1.Node) bool) {
	for name, node := range w.nodes {
		for _, pod := range w.bound[name] {
			if !yield(pod, node) {
				return
			}
		}
	}
}

func requiredTerms(pod *corev1.Pod) (attracting, repelling []corev1.PodAffinityTerm) {
	if a := pod.Spec.Affinity; a != nil && a.PodAffinity != nil {
		attracting = a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	if a := pod.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		repelling = a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	return attracting, repelling
}

func (w *world) repels(pod *corev1.Pod, node *corev1.Node) bool {
	for other, on := range w.boundPods {
		if w.shuns(pod, other, node, on) || w.shuns(other, pod, node, on) {
			return true
		}
	}
	return false
}

func (w *world) shuns(pod, other *corev1.Pod, a, b *corev1.Node) bool {
	_, terms := requiredTerms(pod)
	return slices.ContainsFunc(terms, func(term corev1.PodAffinityTerm) bool {
		return together(a, b, term.TopologyKey) && w.termSelects(term, pod, other)
	})
}

// attracts reports whether the node meets the pod's required affinity. The first of a group of pods that require each other fits anywhere.
func (w *world) attracts(pod *corev1.Pod, node *corev1.Node, soon []*corev1.Pod) bool {
	terms, _ := requiredTerms(pod)
	for _, term := range terms {
		exists, near := false, slices.ContainsFunc(soon, func(other *corev1.Pod) bool {
			return w.termSelects(term, pod, other) && together(node, w.nodes[other.Spec.NodeName], term.TopologyKey)
		})
		for other, on := range w.boundPods {
			if w.termSelects(term, pod, other) {
				exists, near = true, near || together(node, on, term.TopologyKey)
			}
		}
		if !near && (exists || !w.termSelects(term, pod, pod)) {
			return false
		}
	}
	return true
}

// skews reports whether the pod would break the spread constraint on the node. A domain counts if the pod selects one of its nodes.
// With nodeTaintsPolicy Honor, tainted and closed nodes do not count.
func (w *world) skews(pod *corev1.Pod, node *corev1.Node, spread corev1.TopologySpreadConstraint, soon []*corev1.Pod) bool {
	if spread.WhenUnsatisfiable != corev1.DoNotSchedule {
		return false
	}
	here, labelled := node.Labels[spread.TopologyKey]
	counts := map[string]int32{}
	count := func(other *corev1.Pod, domain string) {
		if other.Namespace == pod.Namespace && other.DeletionTimestamp == nil && matches(spread.LabelSelector, other.Labels) {
			counts[domain]++
		}
	}
	for name, candidate := range w.nodes {
		domain, inOne := candidate.Labels[spread.TopologyKey]
		honours := ptr.Deref(spread.NodeTaintsPolicy, "") == corev1.NodeInclusionPolicyHonor
		if !inOne || !selects(pod, candidate) || (honours && (!toleratesNode(pod, candidate) || !w.isOpen(pod, name))) {
			continue
		}
		counts[domain] += 0
		for _, other := range w.bound[name] {
			count(other, domain)
		}
		for _, other := range soon {
			if other.Spec.NodeName == name && domain != here {
				count(other, domain)
			}
		}
	}
	least := counts[here]
	for _, n := range counts {
		least = min(least, n)
	}
	count(pod, here)
	return !labelled || counts[here]-least > spread.MaxSkew
}

func (w *world) termSelects(term corev1.PodAffinityTerm, owner, other *corev1.Pod) bool {
	inScope := slices.Contains(term.Namespaces, other.Namespace)
	if namespace := w.namespaces[other.Namespace]; term.NamespaceSelector != nil {
		inScope = inScope || (namespace != nil && matches(term.NamespaceSelector, namespace.Labels))
	} else if len(term.Namespaces) == 0 {
		inScope = owner.Namespace == other.Namespace
	}
	return inScope && matches(term.LabelSelector, other.Labels)
}

func matches(selector *metav1.LabelSelector, set labels.Set) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(set)
}

func together(a, b *corev1.Node, key string) bool {
	domain, inOne := a.Labels[key]
	return inOne && b != nil && b.Labels[key] == domain
}
