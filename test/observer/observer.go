// Package observer checks every binding in a cluster, against the pod's agents and its
// hard constraints. It shares no code with the plugin, and learns a pod's needs from the test alone.
//
// It watches etcd, where all changes have one order and none is lost when the
// API server restarts.
package observer

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
)

// Binding is the binding of one pod, with the state of its agents at that moment.
type Binding struct {
	// Pod is namespace/name.
	Pod, Node, Scheduler string
	At                   time.Time
	// Created is when the pod was first seen.
	Created time.Time
	// Unready are the needed DaemonSets that were not ready on the node.
	Unready []string
	// Lag is how long the node had been closed to the pod. It is 0 if Unready is empty.
	Lag time.Duration
	// NeverReady says that one of them had not been ready on this Node at all.
	NeverReady bool
	// Opened is when the last needed DaemonSet turned ready; zero for a pod with no needs.
	Opened time.Time
}

// Early reports whether the pod was bound without an agent that it needs.
func (b Binding) Early() bool { return len(b.Unready) > 0 }

// Delay is the time from the agents' turning ready until the binding.
func (b Binding) Delay() time.Duration { return b.At.Sub(b.Opened) }

// Event is a node's joining, with no DaemonSet, or an agent's turning ready on it.
type Event struct {
	Node, DaemonSet string
	At              time.Time
}

// Observer is safe for concurrent use.
type Observer struct {
	mu    sync.Mutex
	model *model
	err   error
	// revision is the last that the model has seen.
	revision int64
	client   *clientv3.Client
}

const prefix = "/registry/"

// Start watches what etcd has now, and every change until ctx ends.
func Start(ctx context.Context, endpoint string) (*Observer, error) {
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{endpoint}, Context: ctx, Logger: zap.NewNop()})
	if err != nil {
		return nil, err
	}
	o := &Observer{model: newModel(), client: client}
	present, err := client.Get(ctx, prefix, clientv3.WithPrefix(), clientv3.WithSort(clientv3.SortByModRevision, clientv3.SortAscend))
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	// Nodes come first. Seeded objects can share a revision, and a Ready pod that is seen before its node would count as stale.
	for _, nodes := range []bool{true, false} {
		for _, object := range present.Kvs {
			if strings.HasPrefix(string(object.Key), prefix+"minions/") == nodes {
				o.apply(&clientv3.WatchResponse{Events: []*clientv3.Event{{Kv: object}}}, time.Now())
			}
		}
	}
	go func() {
		defer client.Close()
		for response := range client.Watch(ctx, prefix, clientv3.WithPrefix(), clientv3.WithRev(present.Header.Revision+1)) {
			o.apply(&response, time.Now())
		}
	}()
	return o, nil
}

// watched are the resources that a verdict rests on, as etcd names them.
var watched = []string{"pods", "minions", "daemonsets", "csinodes", "namespaces", "persistentvolumeclaims", "persistentvolumes"}

func (o *Observer) apply(response *clientv3.WatchResponse, now time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.err = errors.Join(o.err, response.Err())
	for _, event := range response.Events {
		o.revision = event.Kv.ModRevision
		resource, name, _ := strings.Cut(strings.TrimPrefix(string(event.Kv.Key), prefix), "/")
		if !slices.Contains(watched, resource) {
			continue
		}
		var object runtime.Object
		// A deletion has no data.
		if len(event.Kv.Value) > 0 {
			var err error
			if object, _, err = scheme.Codecs.UniversalDeserializer().Decode(event.Kv.Value, nil, nil); err != nil {
				o.err = errors.Join(o.err, fmt.Errorf("decoding %s: %w", event.Kv.Key, err))
			}
		}
		if pod, ok := object.(*corev1.Pod); ok {
			// Trim the pod, since the history keeps every version of it.
			maps.DeleteFunc(pod.Annotations, func(key, _ string) bool { return !strings.Contains(key, "daemongate.io/") })
			pod.ManagedFields = nil
		}
		o.see(resource, name, object, now)
	}
}

// New returns an Observer that watches nothing, and is told of each change with See.
func New() *Observer { return &Observer{model: newModel()} }

// See takes an object's new version, or nil once it is deleted. name has its namespace in front, if it has one.
func (o *Observer) See(resource, name string, object runtime.Object) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.see(resource, name, object, time.Now())
}

func (o *Observer) see(resource, name string, object runtime.Object, now time.Time) {
	switch h := o.model.history; resource {
	case "pods":
		o.model.setPod(name, as[*corev1.Pod](object), now)
	case "minions", "nodes":
		o.model.setNode(name, as[*corev1.Node](object), now)
	case "daemonsets":
		o.model.setDaemonSet(name, as[*appsv1.DaemonSet](object), now)
	case "csinodes":
		record(h, h.csiNodes, name, as[*storagev1.CSINode](object), now)
	case "namespaces":
		record(h, h.namespaces, name, as[*corev1.Namespace](object), now)
	case "persistentvolumeclaims":
		record(h, h.claims, name, as[*corev1.PersistentVolumeClaim](object), now)
	case "persistentvolumes":
		record(h, h.volumes, name, as[*corev1.PersistentVolume](object), now)
	}
}

// as converts the object to T. It returns a nil T for a nil object.
func as[T runtime.Object](object runtime.Object) T {
	typed, _ := object.(T)
	return typed
}

// Sync returns once everything that has happened so far has been seen, or with
// what kept the observer from seeing it.
func (o *Observer) Sync(ctx context.Context) error {
	marker, err := o.client.Put(ctx, prefix+"observer/marker", "")
	for err == nil {
		o.mu.Lock()
		seen := o.revision >= marker.Header.Revision
		err = errors.Join(o.err, ctx.Err())
		o.mu.Unlock()
		if seen {
			break
		}
		time.Sleep(5 * time.Millisecond)
	}
	return err
}

// Bindings returns a scheduler's bindings, in order.
func (o *Observer) Bindings(scheduler string) []Binding {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(o.model.bindings), func(b Binding) bool { return b.Scheduler != scheduler })
}

// Events returns what happened to nodes and agents, in order.
func (o *Observer) Events() []Event {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.model.events)
}

// Pending counts the pods that have no node.
func (o *Observer) Pending() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.model.history.pending)
}

// Early returns the bindings that came without a needed agent.
func Early(bindings []Binding) []Binding {
	return slices.DeleteFunc(slices.Clone(bindings), func(b Binding) bool { return !b.Early() })
}

// Delays returns, sorted, the delay of each pod that waited for its agents.
func Delays(bindings []Binding) []time.Duration {
	var delays []time.Duration
	for _, b := range bindings {
		if !b.Early() && !b.Opened.IsZero() {
			delays = append(delays, b.Delay())
		}
	}
	slices.Sort(delays)
	return delays
}

// Percentile returns a percentile by nearest rank. The values must be sorted, and there must be at least one.
func Percentile(sorted []time.Duration, percent int) time.Duration {
	return sorted[(len(sorted)*percent+99)/100-1]
}
