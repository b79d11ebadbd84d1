package agentreadiness

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

// fakeFramework is the scheduler's queue and two cycles in miniature. Beside
// our plugin it has one, "Fit", for resources, selectors, taints and cordons.
// It never flushes its queue, so a pod that nobody wakes waits for ever.
type fakeFramework struct {
	frameworkHandle
	w        *world
	recorder *events.FakeRecorder

	active   []*corev1.Pod
	parked   map[types.UID]parkedPod
	attempts map[types.UID]*attempt
	messages map[types.UID]string
	cycles   int
	current  fakeSnapshot

	// refuses stands for a filter that the plugin knows nothing of, such as topology spread.
	refuses func(pod *corev1.Pod, node string) bool
	// gang makes a pod wait in another plugin's Permit too.
	gang func(*corev1.Pod) bool
	// allowed and binding see a release, and a binding, just before it happens.
	allowed, binding func(pod *corev1.Pod, node string)
}

type parkedPod struct {
	pod         *corev1.Pod
	byFit, byUs bool
}

// attempt is a pod in flight.
type attempt struct {
	f     *fakeFramework
	pod   *corev1.Pod
	node  string
	state fwk.CycleState
	// pending are the plugins that it waits for, once it is registered.
	pending    []string
	registered bool
	rejection  string
	retry      bool
}

func newFakeFramework(w *world) *fakeFramework {
	return &fakeFramework{
		w: w, recorder: events.NewFakeRecorder(1000),
		parked: map[types.UID]parkedPod{}, attempts: map[types.UID]*attempt{}, messages: map[types.UID]string{},
		refuses: func(*corev1.Pod, string) bool { return false }, gang: func(*corev1.Pod) bool { return false },
		allowed: func(*corev1.Pod, string) {}, binding: func(*corev1.Pod, string) {},
	}
}

func compareNames(a, b metav1.Object) int {
	return cmp.Or(cmp.Compare(a.GetName(), b.GetName()), cmp.Compare(a.GetNamespace(), b.GetNamespace()))
}

func (f *fakeFramework) SharedInformerFactory() informers.SharedInformerFactory { return f.w.factory }

func (f *fakeFramework) EventRecorder() events.EventRecorderLogger { return f.recorder }

func (f *fakeFramework) Activate(_ klog.Logger, pods map[string]*corev1.Pod) {
	for _, pod := range pods {
		if a := f.attempts[pod.UID]; a != nil {
			a.retry = true
		}
	}
	f.requeue(func(p parkedPod) bool { return pods[string(p.pod.UID)] != nil })
}

func (f *fakeFramework) requeue(worthIt func(parkedPod) bool) {
	for _, uid := range sortedKeys(f.parked) {
		if p := f.parked[uid]; worthIt(p) {
			delete(f.parked, uid)
			f.active = append(f.active, p.pod)
		}
	}
}

func (f *fakeFramework) GetWaitingPod(uid types.UID) waitingPod {
	if a := f.attempts[uid]; a != nil && a.registered {
		return a
	}
	return nil
}

func (f *fakeFramework) RunFilterPluginsWithNominatedPods(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, info fwk.NodeInfo) *fwk.Status {
	if !f.fits(pod, info) {
		return fwk.NewStatus(fwk.Unschedulable, "does not fit").WithPlugin("Fit")
	}
	if state.GetSkipFilterPlugins().Has(Name) {
		return nil
	}
	if status := f.w.Filter(ctx, state, pod, info); status != nil {
		return status.WithPlugin(Name)
	}
	return nil
}

func (f *fakeFramework) fits(pod *corev1.Pod, info fwk.NodeInfo) bool {
	return room{info.(*framework.NodeInfo)}.fits(pod) && !repels(info.Node(), pod, nil) && !f.refuses(pod, info.Node().Name)
}

func (f *fakeFramework) observe(object metav1.Object, added bool) {
	switch object := object.(type) {
	case *corev1.Pod:
		if added && object.Spec.NodeName == "" && object.Spec.SchedulerName == "daemongate" {
			f.active = append(f.active, object)
		}
	case *corev1.Node:
		f.requeue(func(p parkedPod) bool {
			hint, err := f.w.afterNodeChange(klog.Background(), p.pod, nil, object)
			require.NoError(f.w, err)
			return p.byFit || !p.byUs || hint == fwk.Queue
		})
	}
}

func (f *fakeFramework) podDeleted(pod *corev1.Pod) {
	delete(f.parked, pod.UID)
	if a := f.attempts[pod.UID]; a != nil && a.registered {
		a.Reject("", "removed")
	}
	f.requeue(func(p parkedPod) bool { return p.byFit })
}

// snapshot is every node with its bound and assumed pods.
func (f *fakeFramework) snapshot() []fwk.NodeInfo {
	var infos []fwk.NodeInfo
	for _, node := range list[*corev1.Node](f.w) {
		var assumed []*corev1.Pod
		for _, a := range f.attempts {
			if a.node == node.Name {
				assumed = append(assumed, a.pod)
			}
		}
		infos = append(infos, f.w.cluster.roomOn(node, assumed).NodeInfo)
	}
	f.current.nodes = infos
	return infos
}

func (f *fakeFramework) SnapshotSharedLister() fwk.SharedLister { return &f.current }

type fakeSnapshot struct {
	fwk.SharedLister
	fwk.NodeInfoLister
	nodes []fwk.NodeInfo
}

func (s *fakeSnapshot) NodeInfos() fwk.NodeInfoLister { return s }

func (s *fakeSnapshot) Get(name string) (fwk.NodeInfo, error) {
	if i := slices.IndexFunc(s.nodes, func(info fwk.NodeInfo) bool { return info.Node().Name == name }); i >= 0 {
		return s.nodes[i], nil
	}
	return nil, errors.New("no such node")
}

// step does one thing, and reports whether there was one to do.
func (f *fakeFramework) step() bool { return f.register() || f.finish() || f.cycle() }

// cycle schedules the next pod. Like the real one it takes the first node that passes, which may not be the best.
func (f *fakeFramework) cycle() bool {
	if len(f.active) == 0 {
		return false
	}
	w, pod := f.w, f.w.cluster.pending(f.active[0])
	if f.active = f.active[1:]; pod == nil {
		return true
	}
	f.cycles++
	a := &attempt{f: f, pod: pod, state: framework.NewCycleState()}
	nodes, statuses, parked := f.snapshot(), framework.NewDefaultNodeToStatus(), parkedPod{pod: pod}
	f.attempts[pod.UID] = a
	narrowed, status := w.PreFilter(w.ctx, a.state, pod, nodes)
	if !narrowed.AllNodes() {
		nodes = slices.DeleteFunc(slices.Clone(nodes), func(info fwk.NodeInfo) bool { return !narrowed.NodeNames.Has(info.Node().Name) })
	}
	if status.IsSkip() {
		a.state.SetSkipFilterPlugins(sets.New(Name))
	}
	message := status.Message()
	if status.IsRejected() {
		nodes, parked.byUs = nil, true
		statuses.SetAbsentNodesStatus(status.WithPlugin(Name))
	}
	for _, info := range nodes {
		status := f.RunFilterPluginsWithNominatedPods(w.ctx, a.state, pod, info)
		if status.IsSuccess() {
			f.permit(a, info.Node().Name)
			return true
		}
		require.True(w, status.IsRejected(), "Filter must never fail with an error: %v", status)
		statuses.Set(info.Node().Name, status)
		message += status.Message()
		parked.byUs, parked.byFit = parked.byUs || status.Plugin() == Name, parked.byFit || status.Plugin() != Name
	}
	_, status = w.PostFilter(w.ctx, a.state, pod, statuses)
	f.fail(a, parked, message+status.Message())
	return true
}

func (f *fakeFramework) permit(a *attempt, node string) {
	a.node = node
	require.Nil(f.w, f.w.Reserve(f.w.ctx, a.state, a.pod, node))
	if f.gang(a.pod) {
		a.pending = append(a.pending, "Coscheduling")
	}
	switch status, _ := f.w.Permit(f.w.ctx, a.state, a.pod, node); {
	case status.IsWait():
		a.pending = append(a.pending, Name)
	case !status.IsSuccess():
		a.pending, a.rejection = nil, status.Message()
	}
}

// register is what the framework does just after Permit has returned.
func (f *fakeFramework) register() (did bool) {
	for _, a := range f.attempts {
		if len(a.pending) > 0 && !a.registered {
			a.registered, did = true, true
		}
	}
	return did
}

// finish ends one binding cycle that no longer waits.
func (f *fakeFramework) finish() bool {
	w := f.w
	for _, uid := range sortedKeys(f.attempts) {
		a := f.attempts[uid]
		if len(a.pending) > 0 {
			continue
		}
		if a.rejection == "" {
			// A pod that fails from here on goes through backoff, not the parking lot.
			a.rejection, a.retry = w.PreBind(w.ctx, a.state, a.pod, a.node).Message(), true
		}
		if pod := w.cluster.pending(a.pod); pod != nil && a.rejection == "" {
			f.binding(pod, a.node)
			pod = pod.DeepCopy()
			pod.Spec.NodeName = a.node
			delete(f.attempts, uid)
			w.PostBind(w.ctx, a.state, a.pod, a.node)
			w.put(pod)
			return true
		}
		w.Unreserve(w.ctx, a.state, a.pod, a.node)
		f.fail(a, parkedPod{pod: a.pod, byUs: true}, a.rejection)
		f.requeue(func(p parkedPod) bool { return p.byFit })
		return true
	}
	return false
}

func (f *fakeFramework) fail(a *attempt, parked parkedPod, message string) {
	delete(f.attempts, a.pod.UID)
	f.messages[a.pod.UID] = message
	if a.retry {
		f.active = append(f.active, a.pod)
	} else if f.w.cluster.pending(a.pod) != nil {
		f.parked[a.pod.UID] = parked
	}
}

func (a *attempt) GetPod() *corev1.Pod { return a.pod }

func (a *attempt) GetPendingPlugins() []string { return a.pending }

func (a *attempt) Allow(plugin string) {
	if plugin == Name {
		a.f.allowed(a.pod, a.node)
	}
	a.pending = slices.DeleteFunc(a.pending, func(name string) bool { return name == plugin })
}

func (a *attempt) Reject(_, message string) bool {
	waiting := len(a.pending) > 0
	if waiting {
		a.pending, a.rejection = nil, message
	}
	return waiting
}

func (a *attempt) Preempt(plugin, message string) bool { return a.Reject(plugin, message) }
