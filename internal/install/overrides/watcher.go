package overrides

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/policy"
)

// Watcher follows the ConfigMap for a scheduler or the controller. A nil Watcher has no overrides.
type Watcher struct {
	// Agents are the names of all configured agents.
	Agents []string

	listeners []func([]policy.Override)
	synced    atomic.Pointer[cache.InformerSynced]
	latest    atomic.Pointer[State]
}

// State is the ConfigMap as it was last read. ConfigMap is nil while there is none.
type State struct {
	ConfigMap *corev1.ConfigMap
	Contents
}

// Subscribe adds a listener, which gets the overrides in force whenever the ConfigMap changes. Call it before Start.
func (w *Watcher) Subscribe(listener func([]policy.Override)) {
	if w != nil {
		w.listeners = append(w.listeners, listener)
	}
}

// Start watches until ctx ends.
func (w *Watcher) Start(ctx context.Context, client kubernetes.Interface, namespace string) error {
	informer := coreinformers.NewFilteredConfigMapInformer(client, namespace, 0, cache.Indexers{}, func(o *metav1.ListOptions) { o.FieldSelector = "metadata.name=" + Name })
	synced, err := kube.WatchIfAllowed(ctx, kube.Subscription{
		Informer: informer, Handler: kube.Handler(func(_, c *corev1.ConfigMap) { w.set(c) }, func(*corev1.ConfigMap) { w.set(nil) }),
	}, "kubectl daemongate open has no effect. Let this program list and watch the ConfigMap "+namespace+"/"+Name)
	w.synced.Store(&synced)
	return err
}

func (w *Watcher) set(configMap *corev1.ConfigMap) {
	state := &State{configMap, Read(cmp.Or(configMap, &corev1.ConfigMap{}).Data, w.Agents, time.Now())}
	w.latest.Store(state)
	for _, listener := range w.listeners {
		listener(state.Overrides)
	}
}

// HasSynced reports whether the listeners have the overrides that were there at the start, or the right to read them is missing.
func (w *Watcher) HasSynced() bool {
	if w == nil {
		return true
	}
	synced := w.synced.Load()
	return synced != nil && (*synced)()
}

// Latest returns what was last read. Some of the entries in force may have expired since.
func (w *Watcher) Latest() *State { return cmp.Or(w.latest.Load(), &State{}) }
