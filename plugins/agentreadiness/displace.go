package agentreadiness

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// displaceFor ends the holds that break a newly bound pod's required anti-affinity.
// Its scheduler could not see them, and no kubelet checks.
func (p *plugin) displaceFor(bound *corev1.Pod) {
	if !requiresAntiAffinity(bound) || p.ledger.heldPods() == 0 {
		return
	}
	node := p.cluster.node(bound.Spec.NodeName)
	if node == nil {
		return
	}
	// Like the scheduler's cache, use whichever terms parse.
	info, _ := framework.NewPodInfo(bound)
	l := p.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, s := range l.shapes {
		var namespaceLabels labels.Set
		if namespace, err := p.cluster.Namespaces.Get(s.pod.Namespace); err == nil {
			namespaceLabels = namespace.Labels
		}
		for e := range s.held {
			if slices.ContainsFunc(info.RequiredAntiAffinityTerms, func(term fwk.AffinityTerm) bool {
				return sameDomain(node, e.hold.node, term.TopologyKey) && term.Matches(e.pod, namespaceLabels)
			}) {
				e.hold.displaced = true
				l.reviewAt(e.node, p.clock.Now())
			}
		}
	}
}

func sameDomain(a, b *corev1.Node, topologyKey string) bool {
	first, inA := a.Labels[topologyKey]
	second, inB := b.Labels[topologyKey]
	return inA && inB && first == second
}
