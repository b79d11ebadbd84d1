package preflight

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	daemonutil "k8s.io/kubernetes/pkg/controller/daemon/util"

	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/taints"
)

// canReach reports whether the pod could run on the chosen nodes. It errs towards yes: a pool's next node may differ in zone or size.
func (c *checker) canReach(pod *corev1.Pod) bool {
	if c.Selector.Empty() || len(c.nodes) == 0 {
		return true
	}
	passes := func(key string) bool { return c.policy.IgnoresTaint(key) || c.isStartupTaint(key) }
	return slices.ContainsFunc(c.nodes[:c.Nodes], taints.SuitsOnceUp(withoutTermsOn(pod, variesInAPool), passes)) ||
		slices.ContainsFunc(c.standIns, func(s standIn) bool { return taints.SuitsOnceUp(withoutTermsOn(pod, s.mayHave), passes)(s.node) })
}

// withoutTermsOn returns a copy of the pod without its node selector and affinity terms on the unknown labels.
// A DaemonSet's pod also gets the tolerations that its controller would add.
func withoutTermsOn(pod *corev1.Pod, unknown func(label string) bool) *corev1.Pod {
	pod = pod.DeepCopy()
	if needs.DaemonSetOf(pod) != nil {
		daemonutil.AddOrUpdateDaemonPodTolerations(&pod.Spec)
	}
	maps.DeleteFunc(pod.Spec.NodeSelector, func(key, _ string) bool { return unknown(key) })
	if affinity := pod.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil && affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		terms := affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
		for i := range terms {
			terms[i].MatchExpressions = slices.DeleteFunc(terms[i].MatchExpressions, func(r corev1.NodeSelectorRequirement) bool { return unknown(r.Key) })
			if len(terms[i].MatchExpressions)+len(terms[i].MatchFields) == 0 {
				affinity.NodeAffinity = nil
			}
		}
	}
	return pod
}

func variesInAPool(label string) bool {
	return slices.ContainsFunc([]string{"topology.", "failure-domain.", "instance-", "capacity-type", "kubernetes.io/arch", "sku-"}, func(part string) bool {
		return strings.Contains(label, part)
	})
}
