// Package view is what the controller sees of the cluster: nodes, the pods on them, the verdicts on agents, and which agents pods need.
package view

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"github.com/daemongate/daemongate/internal/config/configfile"
	"github.com/daemongate/daemongate/internal/install/overrides"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/kube/watches"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/taints"
)

const (
	byNode = "node"
	// reconnection is how long Check waits for a watch to reconnect. It is enough for one that has ended normally.
	reconnection = time.Second
)

// View caches the cluster's objects and the verdicts on them. It is safe for concurrent use once it has started.
type View struct {
	client kubernetes.Interface
	// lookups has the informers that the resolvers read. It starts before factory, since a pod's needs are worked out as soon as it is read.
	lookups, factory informers.SharedInformerFactory
	pods             cache.SharedIndexInformer
	monitor          *watches.Monitor
	profiles         []*profile
	synced           []cache.InformerSynced
	started          atomic.Bool

	overrides          *overrides.Watcher
	overridesNamespace string

	workloads workloads
	demand    memo[*Demand]
	routed    memo[*sets.Set[string]]
}

type profile struct {
	name     string
	policy   *policy.Policy
	tracker  *readiness.Tracker
	resolver *needs.Resolver
}

// New returns a View for the file's profiles. It reads nothing until Start.
func New(connection *rest.Config, file *configfile.File) (*View, error) {
	profiles := file.Profiles
	if len(profiles) == 0 {
		return nil, errors.New("no profile in the configuration enables AgentReadiness, so there is no agent to judge")
	}
	v := &View{monitor: watches.NewMonitor(clock.RealClock{}, "pods", "nodes", "daemonsets", "csinodes", "namespaces")}
	v.overrides, v.overridesNamespace = &overrides.Watcher{Agents: file.AgentNames()}, file.Lease().Namespace
	connection = rest.CopyConfig(connection)
	connection.Wrap(v.monitor.Observe)
	var err error
	if v.client, err = kubernetes.NewForConfig(connection); err != nil {
		return nil, err
	}
	v.factory = informers.NewSharedInformerFactoryWithOptions(v.client, 0, informers.WithTransform(v.trim))
	v.pods = v.factory.InformerFor(&corev1.Pod{}, unfinishedPods)
	v.lookups = informers.NewSharedInformerFactoryWithOptions(v.client, 0, informers.WithTransform(v.trim))
	subscriptions := []kube.Subscription{{Informer: v.pods, Handler: kube.Handler(v.workloads.replaced, v.workloads.forget)}}
	for _, p := range profiles {
		tracker := readiness.NewTracker(p.Policy, clock.RealClock{}, nil)
		resolver := &needs.Resolver{Policy: p.Policy, Listers: needs.ListersOf(v.lookups), Agents: tracker}
		v.profiles = append(v.profiles, &profile{p.SchedulerName, p.Policy, tracker, resolver})
		v.overrides.Subscribe(tracker.SetOverrides)
		subscriptions = append(subscriptions, tracker.Subscriptions(v.factory)...)
	}
	if v.synced, err = kube.Subscribe(subscriptions...); err != nil {
		return nil, fmt.Errorf("watching the cluster: %w", err)
	}
	return v, nil
}

func unfinishedPods(client kubernetes.Interface, resync time.Duration) cache.SharedIndexInformer {
	indexers := cache.Indexers{byNode: func(object any) ([]string, error) { return []string{object.(*corev1.Pod).Spec.NodeName}, nil }}
	return coreinformers.NewFilteredPodInformer(client, metav1.NamespaceAll, resync, indexers, func(o *metav1.ListOptions) {
		o.FieldSelector = "status.phase!=Succeeded,status.phase!=Failed"
	})
}

// Start starts the informers and waits. It returns true once every node is judged, or false if ctx ends first.
func (v *View) Start(ctx context.Context) bool {
	// It fails only for an informer that has started.
	utilruntime.Must(v.overrides.Start(ctx, v.client, v.overridesNamespace))
	v.lookups.Start(ctx.Done())
	v.lookups.WaitForCacheSync(ctx.Done())
	v.factory.Start(ctx.Done())
	if !cache.WaitForCacheSync(ctx.Done(), append(v.synced, v.overrides.HasSynced)...) {
		return false
	}
	for _, p := range v.profiles {
		p.tracker.Start()
		go p.tracker.Run(ctx)
	}
	v.started.Store(true)
	return true
}

// Check fails while the verdicts may be out of date.
func (v *View) Check(ctx context.Context) error {
	if !v.started.Load() {
		return errors.New("the cluster has not been read yet")
	}
	ctx, cancel := context.WithTimeout(ctx, reconnection)
	defer cancel()
	return v.monitor.Wait(ctx)
}

// Nodes returns the nodes that match the selector.
func (v *View) Nodes(selector labels.Selector) []*corev1.Node {
	nodes, _ := v.factory.Core().V1().Nodes().Lister().List(selector)
	return nodes
}

// Pods returns the unfinished pods that are bound to the node, trimmed. For "" it returns the Pending pods, whole.
func (v *View) Pods(node string) (pods []*corev1.Pod) {
	objects, _ := v.pods.GetIndexer().ByIndex(byNode, node)
	for _, object := range objects {
		pods = append(pods, object.(*corev1.Pod))
	}
	return pods
}

// StuckAfter returns the first profile's stuckAfter.
func (v *View) StuckAfter() time.Duration { return v.profiles[0].policy.StuckAfter }

// StuckAfterOf returns the shortest stuckAfter of the blockers' agents.
func (v *View) StuckAfterOf(blockers []readiness.Verdict) time.Duration {
	shortest := time.Duration(math.MaxInt64)
	for _, p := range v.profiles {
		for _, blocker := range blockers {
			if agent, known := p.policy.Index(blocker.Agent); known {
				shortest = min(shortest, p.policy.Agents[agent].StuckAfter)
			}
		}
	}
	return shortest
}

// HasStartupTaint reports whether the node still has an agent's start-up taint.
func (v *View) HasStartupTaint(node *corev1.Node) bool {
	return len(taints.Startup(v.profiles[0].policy, taints.Untolerated(nil, node))) > 0
}

// guarded returns the agents for which the controller holds an autoscaler back.
// Device plugins are left out, since an autoscaler waits for their resources by itself.
func (p *profile) guarded() policy.Set {
	return p.tracker.Installed().Intersect(p.policy.Enforced()).Without(p.tracker.DevicePlugins()).Without(p.policy.Inferred().Without(p.cniPlugins()))
}

// cniPlugins returns the only inferred agent that an autoscaler waits for, since nearly every pod needs it.
func (p *profile) cniPlugins() (agents policy.Set) {
	for agent := range p.policy.Guesses().Each() {
		if !p.policy.Agents[agent].ConcernsFew() {
			agents.Add(agent)
		}
	}
	return agents
}

// Verdicts returns the node's verdicts on the enforced agents of all profiles, but not the inferred ones.
// judged is false while the verdicts are for another version of the node.
func (v *View) Verdicts(node *corev1.Node) (verdicts []readiness.Verdict, judged bool) {
	judged = true
	for _, p := range v.profiles {
		known, all := p.tracker.Verdicts(node.Name)
		if known == nil || known.UID != node.UID {
			return nil, false
		}
		judged = judged && known.ResourceVersion == node.ResourceVersion
		for agent := range p.policy.Enforced().Without(p.policy.Inferred()).Each() {
			verdicts = append(verdicts, all[agent])
		}
	}
	return verdicts, judged
}

func (v *View) profileNamed(schedulerName string) *profile {
	for _, p := range v.profiles {
		if p.name == schedulerName {
			return p
		}
	}
	return nil
}

// WatchConfigMaps returns a cache of the ConfigMaps that match the field selector. It waits until the cache is filled.
func (v *View) WatchConfigMaps(ctx context.Context, selector string) corelisters.ConfigMapLister {
	factory := informers.NewSharedInformerFactoryWithOptions(v.client, 0, informers.WithTweakListOptions(func(o *metav1.ListOptions) { o.FieldSelector = selector }))
	lister := factory.Core().V1().ConfigMaps().Lister()
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	return lister
}

func (p *profile) hasAgentFor(driver string) bool {
	for agent := range p.tracker.Installed().Each() {
		if p.policy.Agents[agent].CSIDriver == driver {
			return true
		}
	}
	return false
}
