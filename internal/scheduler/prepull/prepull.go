// Package prepull has a warming node pull the images of the pods that wait for it.
// No pod's scheduling depends on it, and whatever fails here is only reported.
package prepull

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/klog/v2"

	"github.com/daemongate/daemongate/internal/install/puller"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/scheduler/leadership"
	"github.com/daemongate/daemongate/internal/scheduler/waiting"
	"github.com/daemongate/daemongate/internal/taints"
)

const (
	period, requestTimeout = 500 * time.Millisecond, 10 * time.Second
	// maxPullers limits the pullers in the cluster. nodesPerLook limits the nodes in one pass, and so the time spent in the Board's lock.
	maxPullers, nodesPerLook = 200, 100
	// rest is how long a node is left alone once it has all the images that it is expected to need.
	rest                         = 3 * time.Second
	firstBackoff, longestBackoff = 2 * time.Second, time.Minute
	// spareSlots is how many pod slots must stay free beside a puller. A puller also has the lowest priority, so any pod can preempt it.
	spareSlots = 2
)

// Prepuller creates and deletes puller pods on the leader. It adopts those that it finds, so a restart needs no recovery.
type Prepuller struct {
	*waiting.Profile
	Board    *waiting.Board
	Recorder events.EventRecorder
	Logger   klog.Logger
	// Client must not be the scheduler's client: a second watch of pods there would hide that the scheduler's own is down.
	Client kubernetes.Interface

	nodes map[types.UID]*nodeState
	// expected maps each pod's UID to the one node where it is expected, so that its images are not pulled on every warming node.
	expected map[types.UID]*nodeState
	// backoff spaces out the requests for a puller, by its name, after one has failed.
	backoff *flowcontrol.Backoff
}

type nodeState struct {
	tried outcomes
	// pods are those that were last expected there.
	pods     []types.UID
	nextLook time.Time
}

// Run manages the pullers whenever this process leads, until ctx ends.
func (p *Prepuller) Run(ctx context.Context, lease *leadership.Lease) {
	// The scheduler's own informer drops a pod that has failed.
	factory := informers.NewSharedInformerFactoryWithOptions(p.Client, 0, informers.WithNamespace(p.Policy.PrepullNamespace),
		informers.WithTweakListOptions(func(o *metav1.ListOptions) { o.LabelSelector = puller.Selector }))
	pullers := factory.Core().V1().Pods().Lister()
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	registerMetrics()
	p.nodes, p.expected = map[types.UID]*nodeState{}, map[types.UID]*nodeState{}
	p.backoff = flowcontrol.NewBackOff(firstBackoff, longestBackoff)
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if lease.Wait(ctx) == nil {
			ctx, cancel := context.WithTimeout(ctx, requestTimeout)
			defer cancel()
			p.look(ctx, pullers)
		}
	}, period)
}

func (p *Prepuller) look(ctx context.Context, lister corelisters.PodLister) {
	pullers, _ := lister.List(labels.Everything())
	p.backoff.GC()
	busy := map[string]bool{}
	for _, pod := range pullers {
		busy[pod.Spec.NodeName] = true
		p.endIfDone(ctx, pod)
	}
	pullersNow.Set(float64(len(pullers)))
	if !p.Board.Waiting() {
		clear(p.expected)
		if len(pullers) == 0 {
			clear(p.nodes)
		}
		return
	}
	system := p.systemDaemonSets()
	for _, node := range p.warmingNodes() {
		if !busy[node.Name] && len(busy) < maxPullers && p.start(ctx, node, system) {
			busy[node.Name] = true
		}
	}
}

// warmingNodes returns up to nodesPerLook warming nodes that are due for a look, in random order. It also forgets those that have opened.
func (p *Prepuller) warmingNodes() []*corev1.Node {
	nodes, _ := p.Caches.Nodes.List(labels.Everything())
	unready := p.Tracker.ClosedTo(needs.Needs{}, 0)
	nodes = slices.DeleteFunc(nodes, func(node *corev1.Node) bool {
		// A new node may be warming for a driver or a DaemonSet that only a pod names.
		warming := unready.Has(node.Name) || time.Since(node.CreationTimestamp.Time) < p.Policy.StuckAfter
		return !warming || node.DeletionTimestamp != nil || node.Labels[corev1.LabelOSStable] == string(corev1.Windows) ||
			kube.NodeReadyCondition(node).Status == corev1.ConditionUnknown
	})
	current := map[types.UID]bool{}
	for _, node := range nodes {
		current[node.UID] = true
	}
	for uid, state := range p.nodes {
		if !current[uid] {
			p.expect(state, nil)
			delete(p.nodes, uid)
		}
	}
	nodes = slices.DeleteFunc(nodes, func(node *corev1.Node) bool { return time.Now().Before(p.stateOf(node).nextLook) })
	rand.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	return nodes[:min(len(nodes), nodesPerLook)]
}

func (p *Prepuller) stateOf(node *corev1.Node) *nodeState {
	if p.nodes[node.UID] == nil {
		p.nodes[node.UID] = &nodeState{tried: outcomes{}}
	}
	return p.nodes[node.UID]
}

func (p *Prepuller) expect(state *nodeState, pods []*corev1.Pod) {
	for _, uid := range state.pods {
		if p.expected[uid] == state {
			delete(p.expected, uid)
		}
	}
	state.pods = nil
	for _, pod := range pods {
		state.pods, p.expected[pod.UID] = append(state.pods, pod.UID), state
	}
}

func (p *Prepuller) start(ctx context.Context, node *corev1.Node, system systemDaemonSets) (started bool) {
	state := p.stateOf(node)
	if len(p.Tracker.Blockers(node, needs.Needs{DaemonSets: system.mirrors, Daemon: true})) > 0 {
		return false
	}
	// An agent that waits for a label has yet to pull its own images.
	_, verdicts := p.Tracker.Verdicts(node.Name)
	if slices.ContainsFunc(verdicts, func(v readiness.Verdict) bool { return v.Cause == readiness.NotSelected }) {
		return false
	}
	onceUp := taints.Without(node, func(key string) bool { return taints.GoesOnceUp(p.Policy, key) })
	expected := p.Board.Expect(p.Profile, onceUp, func(pod *corev1.Pod) bool { return cmp.Or(p.expected[pod.UID], state) != state })
	p.expect(state, expected.Pods)
	if wanted := nextImages(node, nil, expected.Pods, state.tried); len(wanted) == 0 || expected.FreeSlots <= spareSlots {
		if len(state.tried) > 0 {
			state.nextLook = time.Now().Add(rest)
		}
		return false
	}
	first := p.Tracker.Daemons(node.Name, needs.Needs{DaemonSets: slices.Concat(system.all, expected.DaemonSets)})
	images := nextImages(node, first, expected.Pods, state.tried)
	if len(images) == 0 {
		return false
	}
	pod := puller.New(p.Policy.PrepullNamespace, node, images)
	if p.backoff.IsInBackOffSinceUpdate(pod.Name, time.Now()) {
		return false
	}
	created, err := p.Client.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{})
	switch {
	case err == nil:
		p.reportStart(node, created, images)
	case apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsNotFound(err):
		p.reportRefusal(node, images, err)
		for _, image := range images {
			state.tried[image] = refused
		}
	case apierrors.IsAlreadyExists(err):
		// The informer has yet to show the last one.
	default:
		p.fail("create", pod, err)
	}
	return err == nil
}

func (p *Prepuller) endIfDone(ctx context.Context, pod *corev1.Pod) {
	results, finished := outcomesOf(pod)
	node, err := p.Caches.Nodes.Get(pod.Spec.NodeName)
	nodeStays := err == nil && node.DeletionTimestamp == nil && metav1.IsControlledBy(pod, node)
	if !finished && nodeStays && time.Since(pod.CreationTimestamp.Time) < puller.Lifetime && p.Board.FreeSlots(p.Profile, node) >= spareSlots {
		return
	}
	if p.backoff.IsInBackOffSinceUpdate(pod.Name, time.Now()) {
		return
	}
	options := metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))}
	if err := p.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, options); err != nil {
		if !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
			p.fail("delete", pod, err)
		}
		return
	}
	countImages(results)
	if nodeStays {
		maps.Copy(p.stateOf(node).tried, results)
		p.reportEnd(node, pod, results)
	}
}

// fail reports a request that may succeed another time, and puts off the next for that puller.
func (p *Prepuller) fail(verb string, pod *corev1.Pod, err error) {
	p.backoff.Next(pod.Name, time.Now())
	requestErrors.WithLabelValues(verb).Inc()
	p.Logger.Error(err, "A request for a puller failed", "verb", verb, "node", pod.Spec.NodeName, "retryAfter", p.backoff.Get(pod.Name))
}
