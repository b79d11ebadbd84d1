package readiness

import (
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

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

// ServiceSubscription feeds the rule local-endpoint.
func (t *Tracker) ServiceSubscription(factory informers.SharedInformerFactory) kube.Subscription {
	return kube.Subscription{Informer: factory.Core().V1().Services().Informer(), Handler: kube.Handler(t.SetService, t.DeleteService)}
}

// WatchRuntimeClasses feeds the rule runtime until ctx ends.
// It has its own informer, so that a ClusterRole without the right to read RuntimeClasses delays nothing else.
func (t *Tracker) WatchRuntimeClasses(ctx context.Context, client kubernetes.Interface) (cache.InformerSynced, error) {
	if t.policy.Runtime().IsEmpty() {
		return func() bool { return true }, nil
	}
	return kube.WatchIfAllowed(ctx, kube.Subscription{
		Informer: informers.NewSharedInformerFactory(client, 0).Node().V1().RuntimeClasses().Informer(),
		Handler:  kube.Handler(func(_, class *nodev1.RuntimeClass) { t.SetRuntimeClass(class) }, t.DeleteRuntimeClass),
	}, "the rule runtime is off, so no pod waits for its runtime handler. Let the scheduler list and watch runtimeclasses.node.k8s.io")
}
