package agentreadiness

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/client-go/informers"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/daemongate/daemongate/pkg/informer"
	"github.com/daemongate/daemongate/pkg/needs"
	"github.com/daemongate/daemongate/pkg/readiness"
)

// subscriptions bring what concerns holds and waiting pods, but no verdict.
func (p *plugin) subscriptions(factory informers.SharedInformerFactory) []informer.Subscription {
	core := factory.Core().V1()
	return []informer.Subscription{
		{Informer: core.Pods().Informer(), Handler: informer.Handler(p.setPod, p.deletePod)},
		{Informer: core.Nodes().Informer(), Handler: informer.Handler(p.setNode, p.deleteNode)},
		{Informer: core.Namespaces().Informer(), Handler: informer.Handler(p.setNamespace, func(*corev1.Namespace) {})},
	}
}

func (p *plugin) setPod(old, pod *corev1.Pod) {
	if old != nil && old.UID != pod.UID {
		// A relist shows a pod that was made again as an update.
		p.deletePod(old)
		old = nil
	}
	switch {
	case pod.Spec.NodeName != "":
		p.countEvent()
		if old == nil || old.Spec.NodeName == "" {
			p.cluster.notePriority(pod)
			p.ledger.podLeft(pod)
			p.displaceFor(pod)
		} else if resized(old, pod) {
			p.ledger.roomFreed(pod.Spec.NodeName)
		}
	case old == nil:
	case pod.DeletionTimestamp != nil:
		p.ledger.podLeft(pod)
	case !sameMetadata(old, pod), old.Status.NominatedNodeName != "" && pod.Status.NominatedNodeName == "":
		// The queue notices neither. A pod that has lost its nomination may have a token now.
		if p.ledger.podChanged(pod.UID) {
			p.activate(pod)
		}
	}
}

func resized(old, pod *corev1.Pod) bool {
	options := resourcehelper.PodResourcesOptions{UseStatusResources: true}
	return !equality.Semantic.DeepEqual(resourcehelper.PodRequests(old, options), resourcehelper.PodRequests(pod, options))
}

func (p *plugin) deletePod(pod *corev1.Pod) {
	p.ledger.podLeft(pod)
	if pod.Spec.NodeName != "" {
		p.countEvent()
		p.ledger.roomFreed(pod.Spec.NodeName)
	}
}

func (p *plugin) setNode(old, node *corev1.Node) {
	p.countEvent()
	// The tracker announces every other change that matters.
	if old != nil && (old.Spec.Unschedulable != node.Spec.Unschedulable || !equality.Semantic.DeepEqual(old.Status.Allocatable, node.Status.Allocatable)) {
		p.ledger.nodeChanged(node.Name)
	}
}

func (p *plugin) deleteNode(*corev1.Node) { p.countEvent() }

func (p *plugin) setNamespace(old, namespace *corev1.Namespace) {
	if old == nil || !maps.Equal(old.Labels, namespace.Labels) || !maps.Equal(old.Annotations, namespace.Annotations) {
		p.revisit(func(pod *corev1.Pod) bool { return pod.Namespace == namespace.Name })
	}
}

// NodeChanged implements readiness.Listener.
func (p *plugin) NodeChanged(change readiness.Change) {
	p.ledger.nodeChanged(change.Node)
	p.ledger.wakeFor(change.Node, change.Improved)
	p.reporter.nodeChanged(change)
}

// DaemonSetsChanged implements readiness.Listener.
func (p *plugin) DaemonSetsChanged() {
	p.revisit(func(pod *corev1.Pod) bool { return needs.Annotated(pod) || needs.DaemonSetOf(pod) != nil })
	p.reporter.daemonSetsChanged()
}
