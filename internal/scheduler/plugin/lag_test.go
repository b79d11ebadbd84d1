package plugin

import (
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// laggingHandler lets an event handler fall behind its informer's cache, and behind the other handlers.
type laggingHandler struct {
	cache.ResourceEventHandler

	mu       sync.Mutex
	until    time.Time
	perEvent time.Duration
}

// stall does not prolong a stall, so that no event is later than d.
func (h *laggingHandler) stall(d time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if time.Now().After(h.until) {
		h.until = time.Now().Add(d)
	}
}

func (h *laggingHandler) slowDown(perEvent time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.perEvent = perEvent
}

func (h *laggingHandler) wait() {
	h.mu.Lock()
	d := max(time.Until(h.until), h.perEvent)
	h.mu.Unlock()
	time.Sleep(d)
}

type laggingInformer struct {
	cache.SharedIndexInformer
	handlers *[]*laggingHandler
}

func (i laggingInformer) AddEventHandler(handler cache.ResourceEventHandler) (cache.ResourceEventHandlerRegistration, error) {
	h := &laggingHandler{ResourceEventHandler: handler}
	*i.handlers = append(*i.handlers, h)
	return i.SharedIndexInformer.AddEventHandler(cache.ResourceEventHandlerDetailedFuncs{
		AddFunc:    func(object any, initial bool) { h.wait(); h.OnAdd(object, initial) },
		UpdateFunc: func(old, object any) { h.wait(); h.OnUpdate(old, object) },
		DeleteFunc: func(object any) { h.wait(); h.OnDelete(object) },
	})
}

// laggingFactory appends each handler of pods, nodes, DaemonSets and CSINodes to handlers as it is added.
func laggingFactory(client kubernetes.Interface, handlers *[]*laggingHandler) informers.SharedInformerFactory {
	factory, plain := informers.NewSharedInformerFactory(client, 0), informers.NewSharedInformerFactory(client, 0)
	for kind, informer := range map[runtime.Object]cache.SharedIndexInformer{
		&corev1.Pod{}:        plain.Core().V1().Pods().Informer(),
		&corev1.Node{}:       plain.Core().V1().Nodes().Informer(),
		&appsv1.DaemonSet{}:  plain.Apps().V1().DaemonSets().Informer(),
		&storagev1.CSINode{}: plain.Storage().V1().CSINodes().Informer(),
	} {
		factory.InformerFor(kind, func(kubernetes.Interface, time.Duration) cache.SharedIndexInformer {
			return laggingInformer{informer, handlers}
		})
	}
	return factory
}
