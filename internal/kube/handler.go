package kube

import (
	"context"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// Handler calls set for an object that is new (old is nil) or changed, and
// remove for one that is gone, also when the watch missed its deletion.
func Handler[T comparable](set func(old, object T), remove func(object T)) cache.ResourceEventHandler {
	var none T
	return cache.ResourceEventHandlerFuncs{
		AddFunc:    func(object any) { set(none, object.(T)) },
		UpdateFunc: func(old, object any) { set(old.(T), object.(T)) },
		DeleteFunc: func(object any) {
			if tombstone, missed := object.(cache.DeletedFinalStateUnknown); missed {
				object = tombstone.Obj
			}
			if typed, ok := object.(T); ok {
				remove(typed)
			}
		},
	}
}

// Subscription pairs an informer with a handler.
type Subscription struct {
	Informer cache.SharedInformer
	Handler  cache.ResourceEventHandler
}

// Subscribe adds each handler to its informer. For each it returns a function that reports whether the handler has had the initial list.
func Subscribe(subscriptions ...Subscription) ([]cache.InformerSynced, error) {
	var synced []cache.InformerSynced
	for _, s := range subscriptions {
		registration, err := s.Informer.AddEventHandler(s.Handler)
		if err != nil {
			return nil, err
		}
		synced = append(synced, registration.HasSynced)
	}
	return synced, nil
}

// WatchIfAllowed runs an informer until ctx ends. If the watch is forbidden, as under an older role, it logs the warning once and
// keeps trying. The returned function is true once the handler has had the initial list, or a request has been forbidden.
func WatchIfAllowed(ctx context.Context, s Subscription, warning string) (cache.InformerSynced, error) {
	refused := new(atomic.Bool)
	if err := s.Informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, r *cache.Reflector, err error) {
		if !apierrors.IsForbidden(err) {
			cache.DefaultWatchErrorHandler(ctx, r, err)
		} else if !refused.Swap(true) {
			klog.FromContext(ctx).Info("Warning: " + warning)
		}
	}); err != nil {
		return nil, err
	}
	synced, err := Subscribe(s)
	if err != nil {
		return nil, err
	}
	go s.Informer.RunWithContext(ctx)
	return func() bool { return synced[0]() || refused.Load() }, nil
}
