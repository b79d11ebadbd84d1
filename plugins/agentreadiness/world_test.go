package agentreadiness

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/yaml"

	"github.com/daemongate/daemongate/pkg/policy"
	"github.com/daemongate/daemongate/test/build"
)

// world runs the plugin on a fake clock and with no goroutine: the test decides
// what happens next, and so can stop in any gap that a real scheduler has.
type world struct {
	testing.TB
	*plugin
	ctx       context.Context
	time      *clocktesting.FakeClock
	factory   informers.SharedInformerFactory
	handlers  map[cache.Store][]cache.ResourceEventHandler
	framework *fakeFramework
	serial    int
	// changed runs after each change to an object or the clock.
	changed func()
}

const cniArgs = `
agents:
  - {name: cni, daemonSets: [{namespace: kube-system, name: cni}]}`

func compile(t testing.TB, args string) *policy.Policy {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(args))
	require.NoError(t, err)
	compiled, err := loadArgs(&runtime.Unknown{Raw: data})
	require.NoError(t, err)
	return compiled
}

func newUnsyncedWorld(t testing.TB, compiled *policy.Policy) *world {
	t.Helper()
	w := &world{
		TB: t, ctx: klog.NewContext(t.Context(), logr.Discard()),
		time:     clocktesting.NewFakeClock(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)),
		factory:  informers.NewSharedInformerFactory(nil, 0),
		handlers: map[cache.Store][]cache.ResourceEventHandler{},
		changed:  func() {},
	}
	w.framework = newFakeFramework(w)
	var err error
	w.plugin, err = newPlugin(w.ctx, compiled, w.framework, w.time)
	require.NoError(t, err)
	for _, s := range append(w.tracker.Subscriptions(w.factory), w.subscriptions(w.factory)...) {
		w.handlers[s.Informer.GetStore()] = append(w.handlers[s.Informer.GetStore()], s.Handler)
	}
	w.put(build.Namespace(metav1.NamespaceDefault))
	return w
}

func newWorld(t testing.TB, compiled *policy.Policy) *world {
	t.Helper()
	w := newUnsyncedWorld(t, compiled)
	w.start()
	return w
}

// warmingWorld has one node, "new", on which the agent cni is not ready.
func warmingWorld(t testing.TB, args string) (*world, *appsv1.DaemonSet) {
	t.Helper()
	w, cni := newWorld(t, compile(t, args)), build.Agent("kube-system/cni").DaemonSet()
	w.put(cni, build.Node("new").Node)
	w.agentIs(build.ProbeFailing, "new", cni)
	return w, cni
}

func (w *world) informerFor(object metav1.Object) cache.SharedIndexInformer {
	switch object.(type) {
	case *corev1.Pod:
		return w.factory.Core().V1().Pods().Informer()
	case *corev1.Node:
		return w.factory.Core().V1().Nodes().Informer()
	case *corev1.Namespace:
		return w.factory.Core().V1().Namespaces().Informer()
	case *corev1.PersistentVolumeClaim:
		return w.factory.Core().V1().PersistentVolumeClaims().Informer()
	case *appsv1.DaemonSet:
		return w.factory.Apps().V1().DaemonSets().Informer()
	case *storagev1.CSINode:
		return w.factory.Storage().V1().CSINodes().Informer()
	}
	panic(fmt.Sprintf("no informer for %T", object))
}

// store changes the informer's cache, and returns what tells the handlers.
func (w *world) store(object metav1.Object) (notify func()) {
	informer := w.informerFor(object)
	old, exists, err := informer.GetStore().Get(object)
	require.NoError(w, err)
	if object.GetUID() == "" {
		w.serial++
		object.SetUID(types.UID(fmt.Sprintf("uid-%06d", w.serial)))
	}
	if object.GetCreationTimestamp().Time.IsZero() {
		object.SetCreationTimestamp(metav1.NewTime(w.time.Now()))
	}
	require.NoError(w, informer.GetStore().Update(object))
	return func() {
		for _, handler := range w.handlers[informer.GetStore()] {
			if exists {
				handler.OnUpdate(old, object)
			} else {
				handler.OnAdd(object, false)
			}
		}
		w.framework.observe(object, !exists)
		w.changed()
	}
}

func (w *world) put(objects ...metav1.Object) {
	for _, object := range objects {
		w.store(object)()
	}
}

func (w *world) remove(object metav1.Object) {
	informer := w.informerFor(object)
	last, exists, err := informer.GetStore().Get(object)
	require.NoError(w, err)
	if !exists {
		return
	}
	require.NoError(w, informer.GetStore().Delete(last))
	for _, handler := range w.handlers[informer.GetStore()] {
		handler.OnDelete(last)
	}
	if pod, isPod := last.(*corev1.Pod); isPod {
		w.framework.podDeleted(pod)
	}
	w.changed()
}

// list returns the objects of a kind, by name.
func list[T metav1.Object](w *world) []T {
	var kind T
	var objects []T
	for _, object := range w.informerFor(kind).GetStore().List() {
		objects = append(objects, object.(T))
	}
	slices.SortFunc(objects, func(a, b T) int { return compareNames(a, b) })
	return objects
}

func (w *world) get(pod *corev1.Pod) *corev1.Pod {
	object, _, _ := w.cluster.pods.Get(pod)
	got, _ := object.(*corev1.Pod)
	return got
}

func (w *world) agentIs(state build.State, node string, ds *appsv1.DaemonSet) {
	pod := build.DaemonPod(ds, node)
	if old := w.get(pod.Pod); old != nil && old.UID == pod.UID {
		pod.Pod = old.DeepCopy()
	}
	w.put(pod.Status(state, w.time.Now()).Pod)
}

func (w *world) changeNode(name string, change func(*corev1.Node)) {
	node := w.cluster.node(name).DeepCopy()
	change(node)
	w.put(node)
}

func (w *world) advance(d time.Duration) {
	w.time.Step(d)
	w.tracker.Tick()
	w.changed()
}

// settle runs everything that can happen without time passing.
func (w *world) settle() {
	for rounds := 0; ; rounds++ {
		require.Less(w, rounds, 1000, "the scheduler spins")
		w.reviewNodes()
		w.wakeAndMove()
		if !w.framework.step() {
			return
		}
	}
}

// wait lets time pass a second at a time.
func (w *world) wait(d time.Duration) {
	for range d / time.Second {
		w.advance(time.Second)
		w.settle()
	}
}

func (w *world) nodeOf(pod *corev1.Pod) string { return w.get(pod).Spec.NodeName }

func sortedKeys[V any](m map[types.UID]V) []types.UID { return slices.Sorted(maps.Keys(m)) }
