package readiness

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/informers"

	"github.com/daemongate/daemongate/internal/deadline"
	"github.com/daemongate/daemongate/internal/kube"
)

// Subscriptions returns the event handlers that feed the Tracker from a factory's informers.
func (t *Tracker) Subscriptions(factory informers.SharedInformerFactory) []kube.Subscription {
	return []kube.Subscription{{
		Informer: factory.Core().V1().Nodes().Informer(),
		Handler:  kube.Handler(func(_, node *corev1.Node) { t.SetNode(node) }, t.DeleteNode),
	}, {
		Informer: factory.Core().V1().Pods().Informer(),
		Handler:  kube.Handler(t.SetPod, t.DeletePod),
	}, {
		Informer: factory.Apps().V1().DaemonSets().Informer(),
		Handler:  kube.Handler(func(_, ds *appsv1.DaemonSet) { t.SetDaemonSet(ds) }, t.DeleteDaemonSet),
	}, {
		Informer: factory.Core().V1().Namespaces().Informer(),
		Handler:  kube.Handler(func(_, namespace *corev1.Namespace) { t.SetNamespace(namespace) }, t.DeleteNamespace),
	}, {
		Informer: factory.Storage().V1().CSINodes().Informer(),
		Handler:  kube.Handler(func(_, node *storagev1.CSINode) { t.SetCSINode(node) }, t.DeleteCSINode),
	}}
}

// Run calls Tick on time until ctx ends.
func (t *Tracker) Run(ctx context.Context) { deadline.Loop(ctx, t.clock, t.bell, t.Tick) }
