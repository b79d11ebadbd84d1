//go:build karpenter

package integration

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/informers"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
	"github.com/daemongate/daemongate/test/observer"
)

// setup is one way to run a cluster.
type setup string

const (
	withTaint      setup = "taint"         // the stock scheduler, and a start-up taint that goes when the agent is ready
	withController setup = "controller"    // the values that the manual gives
	noController   setup = "no-controller" // daemongate alone
	killed         setup = "killed"        // withController, until the scenario kills it
)

const (
	poolLabel    = "karpenter.sh/nodepool"
	startUpTaint = "node.cilium.io/agent-not-ready"
	never        = 24 * time.Hour
	// karpenterPatience covers three drifts in a row, each behind a slow agent and Karpenter's back-off.
	karpenterPatience = 10 * time.Minute
	tick              = 100 * time.Millisecond
)

// rig is a cluster under the real Karpenter. Each NodePool in it is one scenario, with a Deployment of the same name.
type rig struct {
	*story
	setup       setup
	cni         *appsv1.DaemonSet
	controllers []*controllerPod
	caches      informers.SharedInformerFactory

	mu    sync.Mutex
	pools map[string]*pool
}

type pool struct {
	// agentTakes is for the pool's next nodes, in turn. The last holds for all that follow.
	agentTakes []time.Duration
	// undeclaredTaint plays cilium-operator, which taints a node whose agent is not ready.
	undeclaredTaint bool
	replicas        int
	// readyAt has every node that the pool has had.
	readyAt map[string]time.Time
	claims  sets.Set[string]
	// shortfall is measured from watchReplicas on.
	shortfall *shortfall
}

type shortfall struct {
	belowReplicas time.Duration
	fewest        int
}

// compare runs the scenario once for each setup, side by side, and then the check on their results.
func compare[T shortfalls | counts](t *testing.T, setups []setup, args string, scenario func(*rig) T, check func(map[setup]T)) {
	t.Parallel()
	var mu sync.Mutex
	results := map[setup]T{}
	t.Cleanup(func() {
		for _, s := range setups {
			t.Logf("RESULT %s %s: %+v", t.Name(), s, results[s])
		}
		if len(results) == len(setups) {
			check(results)
		}
	})
	for _, s := range setups {
		t.Run(string(s), func(t *testing.T) {
			result := scenario(newRig(t, s, args))
			mu.Lock()
			defer mu.Unlock()
			results[s] = result
		})
	}
}

// Both are by pool.
type (
	shortfalls map[string]shortfall
	counts     map[string]int
)

func newRig(t *testing.T, how setup, args string) *rig {
	s := newStory(t, cluster.Options{Controllers: append([]string{"garbage-collector-controller", "disruption-controller"}, workloadControllers...)})
	r := &rig{story: s, setup: how, cni: build.Agent("kube-system/cilium").CPU("100m").PriorityClass("system-node-critical").DaemonSet(), pools: map[string]*pool{}}
	karpenter, err := s.StartKarpenter(s.ctx)
	require.NoError(t, err)
	s.create(r.cni, build.Node("system").Taint("CriticalAddonsOnly", corev1.TaintEffectNoSchedule))
	s.agentIs(build.Ready, "system", r.cni)
	s.apply(s.parse("{apiVersion: karpenter.kwok.sh/v1alpha1, kind: KWOKNodeClass, metadata: {name: default}}"))
	if how != withTaint {
		r.installDaemongate(args)
	}

	r.caches = informers.NewSharedInformerFactory(s.Client, 0)
	r.caches.Core().V1().Pods().Informer()
	r.caches.Core().V1().Nodes().Informer()
	ctx, stop := context.WithCancel(s.ctx)
	r.caches.Start(ctx.Done())
	var running sync.WaitGroup
	running.Go(func() { wait.UntilWithContext(ctx, r.runAgents, tick) })
	running.Go(func() { r.measure(ctx) })
	t.Cleanup(func() {
		stop()
		running.Wait()
		assert.Empty(t, observer.Early(s.observer.Bindings(corev1.DefaultSchedulerName)), "the taint let pods through")
		if t.Failed() {
			t.Log(karpenter.Tail(15))
		}
	})
	return r
}

func (r *rig) installDaemongate(args string) {
	values := readFile(r.T, "manifests", "examples", "values", "karpenter.yaml") + "args: {" + args + "}" + quickFailover
	if r.setup == noController {
		values = strings.NewReplacer("brake: true", "brake: false", "replaceStuckNodes: true", "replaceStuckNodes: false").Replace(values)
	}
	objects := render(r.T, values)
	r.create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "daemongate-system"}})
	r.apply(slices.DeleteFunc(slices.Clone(objects), func(o *unstructured.Unstructured) bool {
		return o.GetKind() == "Deployment" || o.GetKind() == "Namespace"
	}))
	// Routing follows a Ready replica, for which this pod stands.
	r.create(build.Pod("daemongate-system/daemongate").Label("app.kubernetes.io/name", "daemongate").On("system"))
	r.start(cluster.SchedulerOptions{Config: find[corev1.ConfigMap](r.T, objects.named("daemongate")).Data["config.yaml"]})
	r.routes("default", "daemongate")
	if r.setup != noController {
		r.controllers = []*controllerPod{r.addController(objects, "a", "system"), r.addController(objects, "b", "system")}
	}
}

// killControllers ends every replica for good, in the setup that is about that.
func (r *rig) killControllers() {
	for _, c := range r.controllers {
		if r.setup == killed {
			c.kill()
		}
	}
}

// addPool makes a NodePool of 4-CPU machines, unless a size is given, and a Deployment whose pods take 2 s to start.
func (r *rig) addPool(p *pool, pod build.PodBuilder, cpus ...int) {
	r.Helper()
	name, taints := pod.Name, ""
	if r.setup == withTaint {
		taints = "{key: " + startUpTaint + ", effect: NoSchedule}"
	}
	r.apply(r.parse(fmt.Sprintf(`
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: %s}
spec:
  disruption: {consolidationPolicy: WhenEmpty, consolidateAfter: 0s}
  template:
    spec:
      nodeClassRef: {group: karpenter.kwok.sh, kind: KWOKNodeClass, name: default}
      startupTaints: [%s]
      requirements: %s`, name, taints, machines(append(cpus, 4)[0]))))
	p.readyAt, p.claims = map[string]time.Time{}, sets.New[string]()
	r.with(func() { r.pools[name] = p })
	pod.App(name).Scheduler("").Select(poolLabel, name).Needs(r.cni).Annotate(build.ReadyAfterAnnotation, "2s")
	r.create(deploymentOf(pod, int32(p.replicas)))
}

func machines(cpus ...int) string {
	var types []string
	for _, count := range cpus {
		types = append(types, fmt.Sprintf("c-%dx-amd64-linux", count))
	}
	return fmt.Sprintf(`[{"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]},
        {"key": "node.kubernetes.io/instance-type", "operator": "In", "values": ["%s"]}]`, strings.Join(types, `", "`))
}

func (r *rig) patchPool(name, spec string) {
	r.Helper()
	_, err := r.karpenters("nodepools").Patch(r.ctx, name, types.MergePatchType, []byte(`{"spec": `+spec+`}`), metav1.PatchOptions{})
	require.NoError(r, err)
}

func (r *rig) with(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

func (r *rig) nodesOf(pool string) []*corev1.Node {
	nodes, _ := r.caches.Core().V1().Nodes().Lister().List(labels.SelectorFromSet(labels.Set{poolLabel: pool}))
	return nodes
}

func (r *rig) podsOf(workload string) []*corev1.Pod {
	pods, _ := r.caches.Core().V1().Pods().Lister().List(labels.SelectorFromSet(labels.Set{"daemonset": workload}))
	return pods
}

func (r *rig) serving(pool string) (pods int) {
	for _, pod := range r.podsOf(pool) {
		if pod.DeletionTimestamp == nil && podutil.IsPodReady(pod) {
			pods++
		}
	}
	return pods
}

// runAgents is the agent of every new node. A write that fails is made again at the next tick.
func (r *rig) runAgents(ctx context.Context) {
	for _, agent := range r.podsOf(r.cni.Name) {
		node, err := r.caches.Core().V1().Nodes().Lister().Get(agent.Spec.NodeName)
		if err != nil || node.Labels[poolLabel] == "" {
			continue
		}
		due, undeclaredTaint := r.isDue(node)
		tainted := slices.ContainsFunc(node.Spec.Taints, isStartUpTaint)
		switch {
		case agent.Status.StartTime == nil:
			_ = r.SetPodState(ctx, agent, build.ProbeFailing)
		case due && !podutil.IsPodReady(agent):
			_ = r.SetPodState(ctx, agent, build.Ready)
		case due && tainted:
			_ = cluster.Change(ctx, r.Client.CoreV1().Nodes(), node.Name, func(n *corev1.Node) { n.Spec.Taints = slices.DeleteFunc(n.Spec.Taints, isStartUpTaint) })
		case !due && !tainted && undeclaredTaint:
			_ = cluster.Change(ctx, r.Client.CoreV1().Nodes(), node.Name, func(n *corev1.Node) {
				build.NodeBuilder{Node: n}.Taint(startUpTaint, corev1.TaintEffectNoSchedule)
			})
		}
	}
}

func isStartUpTaint(taint corev1.Taint) bool { return taint.Key == startUpTaint }

func (r *rig) isDue(node *corev1.Node) (due, undeclaredTaint bool) {
	r.with(func() {
		p := r.pools[node.Labels[poolLabel]]
		if _, seen := p.readyAt[node.Name]; !seen {
			p.readyAt[node.Name] = time.Now().Add(p.agentTakes[0])
			p.agentTakes = p.agentTakes[min(1, len(p.agentTakes)-1):]
		}
		due, undeclaredTaint = time.Now().After(p.readyAt[node.Name]), p.undeclaredTaint
	})
	return due, undeclaredTaint
}

// measure notes every NodeClaim, and the time that each Deployment spends below its replicas.
func (r *rig) measure(ctx context.Context) {
	claims := dynamicinformer.NewFilteredDynamicInformer(dynamic.NewForConfigOrDie(r.Config), karpenterAPI.WithResource("nodeclaims"), "", 0, nil, nil).Informer()
	_, err := claims.AddEventHandler(kube.Handler(func(_, claim *unstructured.Unstructured) {
		r.with(func() { r.pools[claim.GetLabels()[poolLabel]].claims.Insert(claim.GetName()) })
	}, func(*unstructured.Unstructured) {}))
	assert.NoError(r, err)
	go claims.RunWithContext(ctx)

	last := time.Now()
	wait.UntilWithContext(ctx, func(context.Context) {
		r.with(func() {
			for name, p := range r.pools {
				if serving := r.serving(name); p.shortfall != nil && serving < p.replicas {
					p.shortfall.belowReplicas += time.Since(last)
					p.shortfall.fewest = min(p.shortfall.fewest, serving)
				}
			}
		})
		last = time.Now()
	}, tick)
}

func (r *rig) claimCounts() counts {
	launched := counts{}
	r.with(func() {
		for name, p := range r.pools {
			launched[name] = len(p.claims)
		}
	})
	return launched
}

func (r *rig) until(what string, holds func() bool) {
	r.Helper()
	require.Eventually(r, holds, karpenterPatience, tick, what)
}

// settles waits until each pool's pods all serve, on nodes that Karpenter has marked initialized.
func (r *rig) settles(pools ...string) {
	r.Helper()
	for _, name := range pools {
		r.until("pool "+name+" settles", func() bool {
			return r.serving(name) == r.pools[name].replicas && !slices.ContainsFunc(r.nodesOf(name), func(n *corev1.Node) bool {
				return n.Labels["karpenter.sh/initialized"] == "" || n.DeletionTimestamp != nil
			})
		})
	}
}
