package fit

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/daemongate/daemongate/internal/kube"
)

// NamespaceLabels looks up what a term's namespaceSelector is matched against.
type NamespaceLabels func(namespace string) labels.Set

// DependsOnOtherPods reports whether the pod has required affinity, required anti-affinity or hard spread.
func DependsOnOtherPods(pod *corev1.Pod) bool {
	return len(kube.AffinityTerms(pod))+len(kube.AntiAffinityTerms(pod)) > 0 || slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, isHard)
}

// Counts returns a function that reports whether the pod's required affinity, required anti-affinity or hard spread selects another pod.
func Counts(pod *corev1.Pod, namespaceLabels NamespaceLabels) func(*corev1.Pod) bool {
	// Like the scheduler's cache, use whichever terms parse.
	info, _ := framework.NewPodInfo(pod)
	terms := slices.Concat(info.RequiredAffinityTerms, info.RequiredAntiAffinityTerms)
	for _, spread := range pod.Spec.TopologySpreadConstraints {
		if selector, err := metav1.LabelSelectorAsSelector(spread.LabelSelector); err == nil && isHard(spread) {
			terms = append(terms, fwk.AffinityTerm{Namespaces: sets.New(pod.Namespace), Selector: selector, NamespaceSelector: labels.Nothing()})
		}
	}
	return func(other *corev1.Pod) bool { return anySelects(terms, other, namespaceLabels) }
}

// RepelsBeyondNode reports whether the pod's required anti-affinity covers a domain other than its node, such as a zone.
func RepelsBeyondNode(pod *corev1.Pod) bool {
	return slices.ContainsFunc(kube.AntiAffinityTerms(pod), func(term corev1.PodAffinityTerm) bool { return term.TopologyKey != corev1.LabelHostname })
}

// Reaches reports whether the required anti-affinity of a pod on one node covers another node.
func Reaches(pod *corev1.Pod, on, other *corev1.Node) bool {
	return slices.ContainsFunc(kube.AntiAffinityTerms(pod), func(term corev1.PodAffinityTerm) bool { return sameDomain(on, other, term.TopologyKey) })
}

// repellingTerms returns the required anti-affinity terms of a pod on one node whose topology domain includes another node.
func repellingTerms(pod *corev1.Pod, on, other *corev1.Node) []fwk.AffinityTerm {
	if !Reaches(pod, on, other) {
		return nil
	}
	info, _ := framework.NewPodInfo(pod)
	return slices.DeleteFunc(info.RequiredAntiAffinityTerms, func(term fwk.AffinityTerm) bool { return !sameDomain(on, other, term.TopologyKey) })
}

func anySelects(terms []fwk.AffinityTerm, pod *corev1.Pod, namespaceLabels NamespaceLabels) bool {
	return slices.ContainsFunc(terms, func(term fwk.AffinityTerm) bool {
		return term.Selector.Matches(labels.Set(pod.Labels)) && term.Matches(pod, namespaceLabels(pod.Namespace))
	})
}

func isHard(spread corev1.TopologySpreadConstraint) bool {
	return spread.WhenUnsatisfiable == corev1.DoNotSchedule
}

func sameDomain(a, b *corev1.Node, topologyKey string) bool {
	first, inA := a.Labels[topologyKey]
	second, inB := b.Labels[topologyKey]
	return inA && inB && first == second
}

// OnlyRepels reports whether the pod has no required affinity and no hard spread, so that fewer pods never make it fit worse.
func OnlyRepels(pod *corev1.Pod) bool {
	return len(kube.AffinityTerms(pod)) == 0 && !slices.ContainsFunc(pod.Spec.TopologySpreadConstraints, isHard)
}
