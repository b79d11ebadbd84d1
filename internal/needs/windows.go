package needs

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/internal/policy"
)

func isForWindows(pod *corev1.Pod) bool {
	return !allowsOS(&pod.Spec, corev1.Linux) && allowsOS(&pod.Spec, corev1.Windows)
}

func (s *subject) isForLinuxOnly(agent *policy.Agent) bool {
	sets := s.daemonSetsOf(agent)
	return len(sets) > 0 && !slices.ContainsFunc(sets, func(ds *appsv1.DaemonSet) bool { return allowsOS(&ds.Spec.Template.Spec, corev1.Windows) })
}

// allowsOS reports whether a pod may run on this OS, according to spec.os, the node selector and the required node affinity.
func allowsOS(spec *corev1.PodSpec, os corev1.OSName) bool {
	if spec.OS != nil {
		return spec.OS.Name == os
	}
	keys := []string{corev1.LabelOSStable, "beta.kubernetes.io/os"}
	for _, key := range keys {
		if value, set := spec.NodeSelector[key]; set {
			return value == string(os)
		}
	}
	if spec.Affinity == nil || spec.Affinity.NodeAffinity == nil || spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		return true
	}
	forbids := func(r corev1.NodeSelectorRequirement) bool {
		named := slices.Contains(r.Values, string(os))
		return slices.Contains(keys, r.Key) && ((r.Operator == corev1.NodeSelectorOpIn && !named) || (r.Operator == corev1.NodeSelectorOpNotIn && named))
	}
	return slices.ContainsFunc(spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms, func(term corev1.NodeSelectorTerm) bool {
		return !slices.ContainsFunc(term.MatchExpressions, forbids)
	})
}
