// Package view is what the controller sees of the cluster: nodes, the pods on them, and the verdicts on agents.
package view

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"github.com/daemongate/daemongate/internal/config/configfile"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/kube/watches"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/readiness"
)

// PoolLabel names a node's NodePool.
const PoolLabel = "karpenter.sh/nodepool"

const (
	byNode = "node"
	// reconnection is time enough for a watch that has ended in the ordinary way.
	reconnection = time.Second
)

// View caches the cluster's objects and the verdicts on them. It is safe for concurrent use once it has started.
type View struct {
	factory  informers.SharedInformerFactory
	monitor  *watches.Monitor
	profiles []profile
	resolver *needs.Resolver
	synced   []cache.InformerSynced
	started  atomic.Bool
}

type profile struct {
	name    string
	policy  *policy.Policy
	tracker *readiness.Tracker
}

// New returns a View for these profiles. It reads nothing until Start.
func New(connection *rest.Config, profiles []configfile.Profile) (*View, error) {
	v := &View{monitor: watches.NewMonitor(clock.RealClock{}, "pods", "nodes", "daemonsets", "csinodes", "namespaces")}
	connection = rest.CopyConfig(connection)
	connection.Wrap(v.monitor.Observe)
	client, err := kubernetes.NewForConfig(connection)
	if err != nil {
		return nil, err
	}
	v.factory = informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithTransform(v.trim))
	v.factory.InformerFor(&corev1.Pod{}, unfinishedPods)
	for _, p := range profiles {
		tracker := readiness.NewTracker(p.Policy, clock.RealClock{}, nil)
		synced, err := kube.Subscribe(tracker.Subscriptions(v.factory)...)
		if err != nil {
			return nil, fmt.Errorf("watching the cluster: %w", err)
		}
		v.profiles, v.synced = append(v.profiles, profile{p.SchedulerName, p.Policy, tracker}), append(v.synced, synced...)
	}
	if len(profiles) == 0 {
		return nil, errors.New("no profile in the configuration enables AgentReadiness, so there is no agent to judge")
	}
	v.resolver = v.newResolver()
	return v, nil
}

func unfinishedPods(client kubernetes.Interface, resync time.Duration) cache.SharedIndexInformer {
	indexers := cache.Indexers{byNode: func(object any) ([]string, error) { return []string{object.(*corev1.Pod).Spec.NodeName}, nil }}
	return coreinformers.NewFilteredPodInformer(client, metav1.NamespaceAll, resync, indexers, func(o *metav1.ListOptions) {
		o.FieldSelector = "status.phase!=Succeeded,status.phase!=Failed"
	})
}

// trim shrinks objects for the cache. It keeps little of the pods that no verdict rests on, which are most of a cluster's bytes.
func (v *View) trim(object any) (any, error) {
	pod, isPod := object.(*corev1.Pod)
	isSignal := func(p profile) bool { return !p.policy.SignalledBy(pod).IsEmpty() }
	if isPod && needs.DaemonSetOf(pod) == nil && !slices.ContainsFunc(v.profiles, isSignal) {
		return withStarts(pod), nil
	}
	if meta, hasMeta := object.(metav1.Object); hasMeta {
		meta.SetManagedFields(nil)
	}
	return object, nil
}

// Start starts the informers and waits. It returns true once every node is judged, or false if ctx ends first.
func (v *View) Start(ctx context.Context) bool {
	v.factory.Start(ctx.Done())
	if !cache.WaitForCacheSync(ctx.Done(), v.synced...) {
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

// Pods returns the unfinished pods that are bound to the node. Most are trimmed.
func (v *View) Pods(node string) (pods []*corev1.Pod) {
	objects, _ := v.factory.Core().V1().Pods().Informer().GetIndexer().ByIndex(byNode, node)
	for _, object := range objects {
		pods = append(pods, object.(*corev1.Pod))
	}
	return pods
}

// StuckAfter returns the first profile's stuckAfter.
func (v *View) StuckAfter() time.Duration { return v.profiles[0].policy.StuckAfter }

// Verdicts returns the node's verdicts on the enforced agents of all profiles. judged is false while they are for another version of it.
func (v *View) Verdicts(node *corev1.Node) (verdicts []readiness.Verdict, judged bool) {
	judged = true
	for _, p := range v.profiles {
		known, all := p.tracker.Verdicts(node.Name)
		if known == nil || known.UID != node.UID {
			return nil, false
		}
		judged = judged && known.ResourceVersion == node.ResourceVersion
		for agent := range p.policy.Enforced().Each() {
			verdicts = append(verdicts, all[agent])
		}
	}
	return verdicts, judged
}
