//go:build karpenter || autoscaler

package integration

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
	"github.com/daemongate/daemongate/test/observer"
)

// setup is one way to run a cluster.
type setup string

const (
	withTaint      setup = "taint"         // the stock scheduler, and a start-up taint that goes when the agent is ready
	withController setup = "controller"    // the chart's defaults, and routing
	noController   setup = "no-controller" // daemongate alone
	killed         setup = "killed"        // withController, until the scenario kills it
)

const (
	// Cluster Autoscaler knows a start-up taint by this prefix.
	startUpTaint = "startup-taint.cluster-autoscaler.kubernetes.io/cilium"
	never        = 24 * time.Hour
	// scenarioPatience covers three drifts in a row, each behind a slow agent and Karpenter's back-off.
	scenarioPatience = 10 * time.Minute
	tick             = 100 * time.Millisecond
)

// autoscaler is Karpenter or Cluster Autoscaler.
type autoscaler struct {
	poolLabel string
	start     func(*rig) *cluster.Process
}

// rig is a cluster under an autoscaler. Each pool in it is one scenario, with a Deployment of the same name.
type rig struct {
	*story
	autoscaler  autoscaler
	setup       setup
	cni         *appsv1.DaemonSet
	controllers []*controllerPod
	// failedLater are the nodes whose agent has failed after their taint went.
	failedLater []string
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
	// launched has the name of each machine, also one that never became a node.
	launched sets.Set[string]
	// shortfall is measured from watchReplicas on.
	shortfall *shortfall
}

type shortfall struct {
	belowReplicas time.Duration
	fewest        int
}

// Both are by pool.
type (
	shortfalls map[string]shortfall
	counts     map[string]int
)

func (r *rig) installDaemongate(values string) {
	if r.setup == noController {
		values = withoutController + regexp.MustCompile(`(?m)^karpenter:.*$`).ReplaceAllString(values, "")
	}
	objects := render(r.T, wholeCluster+"\n"+values+quickFailover)
	// The chart's own namespace would refuse the pod below.
	r.create(build.Namespace("daemongate-system"))
	r.apply(slices.DeleteFunc(slices.Clone(objects), func(o *unstructured.Unstructured) bool {
		return o.GetKind() == "Deployment" || o.GetName() == "daemongate-system"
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

func (r *rig) with(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

func (r *rig) nodesOf(pool string) []*corev1.Node {
	nodes, _ := r.caches.Core().V1().Nodes().Lister().List(labels.SelectorFromSet(labels.Set{r.autoscaler.poolLabel: pool}))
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
		if err != nil || node.Labels[r.autoscaler.poolLabel] == "" {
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
		p := r.pools[node.Labels[r.autoscaler.poolLabel]]
		if _, seen := p.readyAt[node.Name]; !seen {
			p.readyAt[node.Name] = time.Now().Add(p.agentTakes[0])
			p.agentTakes = p.agentTakes[min(1, len(p.agentTakes)-1):]
		}
		due, undeclaredTaint = time.Now().After(p.readyAt[node.Name]), p.undeclaredTaint
	})
	return due, undeclaredTaint
}

func (r *rig) launchCounts() counts {
	launched := counts{}
	r.with(func() {
		for name, p := range r.pools {
			launched[name] = len(p.launched)
		}
	})
	return launched
}

func (r *rig) until(what string, holds func() bool) {
	r.Helper()
	require.Eventually(r, holds, scenarioPatience, tick, what)
}

// compare runs the scenario once for each setup, side by side, and then the check on their results. values are the chart's, besides routing.
func compare[T shortfalls | counts](t *testing.T, under autoscaler, setups []setup, values string, scenario func(*rig) T, check func(map[setup]T)) {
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
			result := scenario(newRig(t, under, s, values))
			mu.Lock()
			defer mu.Unlock()
			results[s] = result
		})
	}
}

func newRig(t *testing.T, under autoscaler, how setup, values string) *rig {
	s := newStory(t, cluster.Options{Controllers: append([]string{"garbage-collector-controller", "disruption-controller"}, workloadControllers...)})
	r := &rig{story: s, autoscaler: under, setup: how, cni: build.Agent("kube-system/cilium").CPU("100m").PriorityClass("system-node-critical").DaemonSet(), pools: map[string]*pool{}}
	process := under.start(r)
	s.create(r.cni, build.Node("system").Taint("CriticalAddonsOnly", corev1.TaintEffectNoSchedule))
	s.agentIs(build.Ready, "system", r.cni)
	if how != withTaint {
		r.installDaemongate(values)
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
		for _, early := range observer.Early(s.observer.Bindings(corev1.DefaultSchedulerName)) {
			assert.Contains(t, r.failedLater, early.Node, "the taint let a pod through")
		}
		if t.Failed() {
			t.Log(process.Tail(80))
		}
	})
	return r
}

// track makes the pool known to the rig. Call it before the autoscaler can launch a node for it.
func (r *rig) track(name string, p *pool) {
	p.readyAt, p.launched = map[string]time.Time{}, sets.New[string]()
	r.with(func() { r.pools[name] = p })
}

// runWorkload makes a Deployment with the pod's name, whose pods take 2 s to start.
func (r *rig) runWorkload(pod build.PodBuilder, replicas int) {
	r.Helper()
	r.create(deploymentOf(pod.App(pod.Name).Scheduler("").Needs(r.cni).Annotate(build.ReadyAfterAnnotation, "2s"), int32(replicas)))
}

// watchReplicas begins to measure the time that the pool's Deployment spends below its replicas.
func (r *rig) watchReplicas(name string) {
	r.with(func() { r.pools[name].shortfall = &shortfall{fewest: r.pools[name].replicas} })
}

// failAgent has the agent crash on a node from now on.
func (r *rig) failAgent(node *corev1.Node) {
	r.with(func() { r.pools[node.Labels[r.autoscaler.poolLabel]].readyAt[node.Name] = time.Now().Add(never) })
	r.failedLater = append(r.failedLater, node.Name)
	r.agentIs(build.CrashLoopBackOff, node.Name, r.cni)
}

func (r *rig) measure(ctx context.Context) {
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

var everySetup = []setup{withTaint, withController, noController, killed}

func (r *rig) shortfalls() shortfalls {
	all := shortfalls{}
	r.with(func() {
		for name, p := range r.pools {
			if p.shortfall != nil {
				all[name] = shortfall{p.shortfall.belowReplicas.Round(tick), p.shortfall.fewest}
			}
		}
	})
	return all
}

func (s shortfall) String() string {
	return fmt.Sprintf("%s below replicas, at least %d", s.belowReplicas, s.fewest)
}
