package view

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/install/routing"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/rejection"
	"github.com/daemongate/daemongate/internal/room/fit"
	"github.com/daemongate/daemongate/internal/taints"
)

const demandAge, routingAge = 500 * time.Millisecond, 10 * time.Second

// Demand says which agents daemongate's pods need, at one moment. An autoscaler is held back only for those.
// A DaemonSet that only an annotation names never counts, or a tenant could hold back every node.
type Demand struct {
	view *View
	// Each of these is worked out when it is first asked for.
	running func() *running
	waiting func() []waitingPod
	exists  func() bool
	routed  func() sets.Set[string]
}

// wants are the agents and CSI drivers that some pods need, by profile.
type wants map[*profile]needs.Needs

func (ws wants) add(w workload) {
	sum := ws[w.profile]
	if w.agents.Without(sum.Agents).IsEmpty() && len(w.drivers) == 0 {
		return
	}
	sum.Agents = sum.Agents.Union(w.agents)
	for _, driver := range w.drivers {
		if !slices.Contains(sum.Drivers, driver) {
			sum.Drivers = append(sum.Drivers, driver)
		}
	}
	ws[w.profile] = sum
}

// running is what the bound pods need. leaving covers the pods on nodes that an autoscaler is about to drain, which may move to any pool.
type running struct {
	byPool            map[string]wants
	leaving, anywhere wants
}

type waitingPod struct {
	workload
	suits func(*corev1.Node) bool
	// blamesAnAgent says that the scheduler has named an agent in the pod's message.
	blamesAnAgent bool
}

// Demand returns the present demand.
func (v *View) Demand(ctx context.Context) *Demand {
	return v.demand.get(demandAge, func(*Demand) *Demand {
		d := &Demand{view: v, routed: sync.OnceValue(func() sets.Set[string] { return v.routedNamespaces(ctx) })}
		d.running, d.waiting, d.exists = sync.OnceValue(d.sumRunning), sync.OnceValue(d.listWaiting), sync.OnceValue(d.findAny)
		return d
	})
}

// routedNamespaces returns the namespaces whose new pods go to daemongate. While the policies cannot be read, the last answer stands.
func (v *View) routedNamespaces(ctx context.Context) sets.Set[string] {
	return *v.routed.get(routingAge, func(last *sets.Set[string]) *sets.Set[string] {
		ctx, cancel := context.WithTimeout(ctx, routingAge)
		defer cancel()
		routed := sets.New[string]()
		rules, err := routing.Load(ctx, v.client)
		if err != nil {
			klog.ErrorS(err, "Could not read the routing policies")
			return cmp.Or(last, &routed)
		}
		namespaces, _ := v.profiles[0].resolver.Namespaces.List(labels.Everything())
		for _, namespace := range namespaces {
			if scheduler, _ := rules.SchedulerOf(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace.Name}}, namespace); scheduler == config.SchedulerName {
				routed.Insert(namespace.Name)
			}
		}
		return &routed
	})
}

func (d *Demand) isGated(w workload) bool {
	return w.profile != nil && (!w.ifRouted || d.routed().Has(w.namespace))
}

// gated yields the bound pods whose replacements daemongate would schedule.
func (d *Demand) gated(yield func(workload) bool) {
	// The first call may send requests, so make it before the loop takes the workloads' lock.
	d.routed()
	for w := range d.view.workloads.all {
		if d.isGated(w) && !yield(w) {
			return
		}
	}
}

func (d *Demand) sumRunning() *running {
	r, ofNode := &running{byPool: map[string]wants{}, leaving: wants{}, anywhere: wants{}}, map[string][]wants{}
	for _, node := range d.view.Nodes(labels.Everything()) {
		pool := kube.PoolOf(node)
		if r.byPool[pool] == nil {
			r.byPool[pool] = wants{}
		}
		ofNode[node.Name] = []wants{r.anywhere, r.byPool[pool]}
		if IsLeaving(node) {
			ofNode[node.Name] = append(ofNode[node.Name], r.leaving)
		}
	}
	for w := range d.gated {
		for _, sum := range ofNode[w.node] {
			sum.add(w)
		}
	}
	return r
}

func (d *Demand) listWaiting() (waiting []waitingPod) {
	for _, pod := range d.view.Pods("") {
		if len(pod.Spec.SchedulingGates) > 0 || pod.Status.NominatedNodeName != "" {
			continue
		}
		if w := d.view.workloadOf(pod); w.profile != nil {
			selects, volumes := taints.SuitsOnceUp(pod, w.profile.policy.IgnoresTaint), w.profile.resolver.VolumeAffinities(pod)
			suits := func(node *corev1.Node) bool { return selects(node) && fit.MatchesAll(volumes, node) }
			waiting = append(waiting, waitingPod{w, suits, rejection.BlamesAnAgent(kube.SchedulerMessage(pod))})
		}
	}
	return waiting
}

// Scope says whose needs count for a node, besides those of the pods that wait and could use it.
type Scope int

const (
	// Pool is for a newly launched node. It counts the pods that run in the node's pool, or on a node that is about to be drained.
	Pool Scope = iota
	// Cluster is for a node that an autoscaler could move any running pod to.
	Cluster
)

// Blockers returns the verdicts on the unready agents that pods would need on the node.
// Once readiness.HasItsLabels is true, a node that is not Ready does not by itself make an agent a blocker.
func (d *Demand) Blockers(node *corev1.Node, scope Scope) (blockers []readiness.Verdict) {
	for _, p := range d.view.profiles {
		guarded := p.guarded()
		unready := p.tracker.ClosedBy(node).Union(p.policy.AnyDriver()).Intersect(guarded)
		if unready.IsEmpty() {
			continue
		}
		r := d.running()
		// A CSI driver is meant to run on the node only if a pod in the pool uses it, or perhaps if a CSI plugin is starting there.
		needed := r.byPool[kube.PoolOf(node)][p]
		needed.Agents = needed.Agents.Union(r.leaving[p].Agents)
		if scope == Cluster {
			needed.Agents = r.anywhere[p].Agents
			if d.hasUnreadyCSIPlugin(p, node) {
				needed.Agents, needed.Drivers = needed.Agents.Union(p.policy.AnyDriver()), d.driversFor(p, node)
			}
		}
		if open := unready.Without(p.policy.AnyDriver()); !open.Without(needed.Agents).IsEmpty() {
			for _, pod := range d.waiting() {
				if pod.profile == p && pod.agents.Overlaps(open.Without(needed.Agents)) && pod.suits(node) {
					needed.Agents = needed.Agents.Union(pod.agents)
				}
			}
		}
		needed.Drivers = slices.DeleteFunc(slices.Clone(needed.Drivers), func(driver string) bool {
			return !guarded.Overlaps(p.policy.AnyDriver()) || p.hasAgentFor(driver)
		})
		needed.Agents, needed.Daemon = needed.Agents.Intersect(unready), readiness.HasItsLabels(node)
		needed.Guesses = p.tracker.Guesses(needed.Agents)
		blockers = append(blockers, p.tracker.Blockers(node, needed)...)
	}
	return blockers
}

// hasUnreadyCSIPlugin reports whether a trusted CSI plugin that is in no agent has an unready pod on the node.
func (d *Demand) hasUnreadyCSIPlugin(p *profile, node *corev1.Node) bool {
	return slices.ContainsFunc(d.view.Pods(node.Name), func(pod *corev1.Pod) bool {
		owner := needs.DaemonSetOf(pod)
		if owner == nil || podutil.IsPodReady(pod) {
			return false
		}
		ds, err := p.resolver.DaemonSets.DaemonSets(pod.Namespace).Get(owner.Name)
		if err != nil || !kube.IsCSINodePlugin(&ds.Spec.Template.Spec) {
			return false
		}
		standing, agents := p.tracker.Standing(ds)
		return standing == policy.Trusted && agents.IsEmpty()
	})
}

// driversFor returns the CSI drivers of all running pods, and of the waiting pods that could use the node.
func (d *Demand) driversFor(p *profile, node *corev1.Node) []string {
	drivers := sets.New(d.running().anywhere[p].Drivers...)
	for _, pod := range d.waiting() {
		if pod.profile == p && !drivers.HasAll(pod.drivers...) && pod.suits(node) {
			drivers.Insert(pod.drivers...)
		}
	}
	return sets.List(drivers)
}

// Wait says which Pending pods count as waiting for a node.
type Wait int

const (
	// TheseAgents counts the pods that need one of the node's blockers.
	TheseAgents Wait = iota
	// AnyAgent also counts those that wait for an agent which never holds an autoscaler back. They too need the node's room.
	AnyAgent
)

// Waiting returns the sizes of the Pending pods that wait for the node, and could otherwise use it. It stops once they overfill the node.
func (d *Demand) Waiting(node *corev1.Node, blockers []readiness.Verdict, wait Wait) (sizes []Size) {
	free := d.view.Free(node)
	left := free
	for _, pod := range d.waiting() {
		if free.Holds(pod.size) && (pod.needsAny(blockers) || (wait == AnyAgent && pod.blamesAnAgent)) && pod.suits(node) {
			sizes, left = append(sizes, pod.size), left.Minus(pod.size)
		}
		if !left.Holds(Size{}) {
			break
		}
	}
	return sizes
}

// Running returns the size of each of daemongate's pods on the node that needs one of the blockers.
func (d *Demand) Running(node *corev1.Node, blockers []readiness.Verdict) (sizes []Size) {
	for _, pod := range d.view.Pods(node.Name) {
		if w := d.view.workloads.of(pod); d.isGated(w) && w.needsAny(blockers) {
			sizes = append(sizes, w.size)
		}
	}
	return sizes
}

func (w workload) needsAny(blockers []readiness.Verdict) bool {
	return slices.ContainsFunc(blockers, func(v readiness.Verdict) bool {
		agent, known := w.profile.policy.Index(v.Agent)
		return known && w.agents.Has(agent) && (!w.profile.policy.AnyDriver().Has(agent) || slices.Contains(w.drivers, v.Detail))
	})
}

// Closing returns the blockers that are warming or stuck, and do not fail open. It reuses the slice.
func Closing(blockers []readiness.Verdict) []readiness.Verdict {
	return slices.DeleteFunc(blockers, func(v readiness.Verdict) bool {
		return v.FailOpen != "" || (v.State != readiness.Warming && v.State != readiness.Stuck)
	})
}

// Exists reports whether any of daemongate's pods needs an installed agent, or a CSI driver.
func (d *Demand) Exists() bool { return d.exists() }

func (d *Demand) findAny() bool {
	guarded := map[*profile]policy.Set{}
	for _, p := range d.view.profiles {
		guarded[p] = p.guarded()
	}
	for w := range d.gated {
		if w.agents.Overlaps(guarded[w.profile]) {
			return true
		}
	}
	return slices.ContainsFunc(d.waiting(), func(pod waitingPod) bool { return pod.agents.Overlaps(guarded[pod.profile]) })
}
