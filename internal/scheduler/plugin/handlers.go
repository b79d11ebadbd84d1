package plugin

import (
	"cmp"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/readiness"
)

// subscriptions returns the handlers for changes that affect waiting pods. The Tracker has its own for agents' readiness.
func (s *shared) subscriptions(factory informers.SharedInformerFactory) []kube.Subscription {
	core := factory.Core().V1()
	return []kube.Subscription{
		{Informer: core.Pods().Informer(), Handler: kube.Handler(s.setPod, s.deletePod)},
		{Informer: core.Nodes().Informer(), Handler: kube.Handler(s.setNode, func(*corev1.Node) {})},
		{Informer: core.Namespaces().Informer(), Handler: kube.Handler(s.setNamespace, func(*corev1.Namespace) {})},
	}
}

func (s *shared) setPod(old, pod *corev1.Pod) {
	if old != nil && old.UID != pod.UID {
		// A relist shows a pod that was made again as an update.
		s.deletePod(old)
		old = nil
	}
	s.reportBypass(old, pod)
	switch {
	case old != nil && old.Spec.NodeName != "":
	case pod.Spec.NodeName != "" || pod.DeletionTimestamp != nil:
		s.board.PodLeft(pod)
	case old == nil:
	case old.Status.NominatedNodeName != pod.Status.NominatedNodeName:
		s.board.PodChanged(pod)
		if profile := s.profiles[pod.Spec.SchedulerName]; profile != nil && !profile.Policy.Audit && pod.Status.NominatedNodeName != "" {
			s.board.Nominated(profile, pod)
		}
	case old.Generation != pod.Generation || !sameMetadata(&old.ObjectMeta, &pod.ObjectMeta):
		s.board.PodChanged(pod)
	}
}

// reportBypass warns of a misspelt annotation on a new pod of ours, and counts a pod that another scheduler has bound to a closed node.
func (s *shared) reportBypass(old, pod *corev1.Pod) {
	own, isBound := s.profiles[pod.Spec.SchedulerName], pod.Spec.NodeName != ""
	switch {
	case old == nil && !isBound && own != nil && s.Leads():
		own.Reporter.UnknownAnnotations(pod)
	case old != nil && old.Spec.NodeName == "" && isBound && own == nil && needs.DaemonSetOf(pod) == nil && s.Leads():
		if main := s.profiles[config.SchedulerName]; main != nil {
			main.Reporter.Ungated(main.BlockersOf(pod, pod.Spec.NodeName))
		}
	}
}

func (s *shared) deletePod(pod *corev1.Pod) {
	s.board.PodLeft(pod)
	s.board.BoundPodLeft(pod)
}

// setNode tells the Board when a node is cordoned or uncordoned. The queue gets no event for a cordon.
func (s *shared) setNode(old, node *corev1.Node) {
	if old != nil && old.Spec.Unschedulable != node.Spec.Unschedulable {
		s.board.RoomChanged(node.Name)
	}
}

func (s *shared) setNamespace(old, namespace *corev1.Namespace) {
	if old != nil && sameMetadata(&old.ObjectMeta, &namespace.ObjectMeta) {
		return
	}
	s.board.PodsChanged(namespace.Name)
	if main := cmp.Or(s.profiles[config.SchedulerName], s.profiles[corev1.DefaultSchedulerName]); main != nil && s.Leads() {
		main.Reporter.UnknownAnnotations(namespace)
	}
}

// NodeChanged implements readiness.Listener.
func (p *Plugin) NodeChanged(change readiness.Change) {
	p.board.AgentsChanged(p.profile, change)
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
