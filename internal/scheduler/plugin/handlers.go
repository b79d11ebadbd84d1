package plugin

import (
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/kubernetes/pkg/features"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/scheduler/waiting"
)

// subscriptions bring what concerns waiting pods, but no verdict.
func (p *Plugin) subscriptions(factory informers.SharedInformerFactory) []kube.Subscription {
	core := factory.Core().V1()
	subscriptions := []kube.Subscription{
		{Informer: core.Pods().Informer(), Handler: kube.Handler(p.setPod, p.deletePod)},
		{Informer: core.Nodes().Informer(), Handler: kube.Handler(p.setNode, func(*corev1.Node) {})},
		{Informer: core.Namespaces().Informer(), Handler: kube.Handler(p.setNamespace, func(*corev1.Namespace) {})},
	}
	// Besides bound pods, these make up the bulk of the events that the queue keeps during a hold.
	counted := []cache.SharedInformer{
		core.Nodes().Informer(), core.PersistentVolumeClaims().Informer(), core.PersistentVolumes().Informer(),
		factory.Storage().V1().CSINodes().Informer(),
	}
	if utilfeature.DefaultFeatureGate.Enabled(features.DynamicResourceAllocation) {
		counted = append(counted, factory.Resource().V1().ResourceClaims().Informer(), factory.Resource().V1().ResourceSlices().Informer())
	}
	count := kube.Handler(func(_, object runtime.Object) { p.board.CountEvent(object) }, p.board.CountEvent)
	for _, kind := range counted {
		subscriptions = append(subscriptions, kube.Subscription{Informer: kind, Handler: count})
	}
	return subscriptions
}

func (p *Plugin) setPod(old, pod *corev1.Pod) {
	if old != nil && old.UID != pod.UID {
		// A relist shows a pod that was made again as an update.
		p.deletePod(old)
		old = nil
	}
	switch {
	case pod.Spec.NodeName != "":
		p.setBoundPod(old, pod)
	case pod.DeletionTimestamp != nil:
		p.board.PodLeft(pod)
	case old == nil:
	default:
		if old.Generation != pod.Generation || old.Status.NominatedNodeName != pod.Status.NominatedNodeName || !sameMetadata(&old.ObjectMeta, &pod.ObjectMeta) {
			p.board.PodChanged(pod)
		}
		if message := kube.SchedulerMessage(pod); message != kube.SchedulerMessage(old) && strings.Contains(message, waiting.Provisional) {
			p.board.ProvisionalSeen(pod)
		}
	}
}

func (p *Plugin) setBoundPod(old, pod *corev1.Pod) {
	p.board.CountEvent(pod)
	if old == nil || old.Spec.NodeName == "" {
		p.board.PodLeft(pod)
	} else if resized(old, pod) {
		p.board.RoomChanged(pod.Spec.NodeName)
	}
}

func (p *Plugin) deletePod(pod *corev1.Pod) {
	p.board.PodLeft(pod)
	if pod.Spec.NodeName != "" {
		p.board.CountEvent(pod)
		p.board.BoundPodLeft(pod)
	} else if pod.Status.NominatedNodeName != "" {
		p.board.RoomChanged(pod.Status.NominatedNodeName)
	}
}

func (p *Plugin) setNode(old, node *corev1.Node) {
	// The tracker announces every other change that matters.
	if old != nil && (old.Spec.Unschedulable != node.Spec.Unschedulable || !equality.Semantic.DeepEqual(old.Status.Allocatable, node.Status.Allocatable)) {
		p.board.RoomChanged(node.Name)
	}
}

func (p *Plugin) setNamespace(old, namespace *corev1.Namespace) {
	if old == nil || !sameMetadata(&old.ObjectMeta, &namespace.ObjectMeta) {
		p.board.PodsChanged(namespace.Name)
	}
}

// NodeChanged implements readiness.Listener.
func (p *Plugin) NodeChanged(change readiness.Change) {
	p.board.AgentsChanged(change)
	p.reporter.NodeChanged(change)
}

// DaemonSetsChanged implements readiness.Listener.
func (p *Plugin) DaemonSetsChanged() {
	p.board.DaemonSetsChanged()
	p.reporter.DaemonSetsChanged()
}

func sameMetadata(a, b *metav1.ObjectMeta) bool {
	return maps.Equal(a.Labels, b.Labels) && maps.Equal(a.Annotations, b.Annotations)
}

func resized(old, pod *corev1.Pod) bool {
	options := resourcehelper.PodResourcesOptions{UseStatusResources: true}
	return !equality.Semantic.DeepEqual(resourcehelper.PodRequests(old, options), resourcehelper.PodRequests(pod, options))
}
