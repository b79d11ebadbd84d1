package kube

import "k8s.io/client-go/tools/cache"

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

// Subscribe adds the handlers, and returns what tells that each has been given the first list.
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
