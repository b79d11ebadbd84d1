// Package survey reads a cluster once, page by page, into the same needs and
// readiness code that the scheduler uses. It keeps only the fields that they
// read, and goes on with what it is allowed to see.
package survey

import (
	"context"
	"errors"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/clock"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/config/presets"
	"github.com/daemongate/daemongate/internal/infer"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/readiness"
)

const unfinished = "status.phase!=Succeeded,status.phase!=Failed"

// Survey is one read of a cluster. It is used in three steps: Begin, any calls of Pods, and Finish.
type Survey struct {
	Policy   *policy.Policy
	Resolver *needs.Resolver
	// Tracker gives verdicts once Finish has returned.
	Tracker *readiness.Tracker
	// Nodes is empty if they cannot be read.
	Nodes map[string]*corev1.Node

	client   kubernetes.Interface
	clock    clock.Clock
	progress func(resource string, count int)
	// caches are never started: they are filled by hand.
	caches informers.SharedInformerFactory
	// namespaces are those to try when a list across all is refused.
	namespaces sets.Set[string]
	// denied holds, for each resource, the namespaces that were refused; "" is all of them.
	denied map[string]sets.Set[string]
	// ahead are the nodes whose kubelet has written a time that is yet to come.
	ahead sets.Set[string]
	// foundIn has, for each agent, the namespaces of its DaemonSets.
	foundIn [][]string
	// podsRead are the namespaces whose pods the Tracker has, and podsWanted those that it needs.
	podsRead, podsWanted sets.Set[string]
}

// Options say what to read, and for whom.
type Options struct {
	Client kubernetes.Interface
	Policy *policy.Policy
	Clock  clock.Clock
	// Namespace is the user's own, which may be all that they can read.
	Namespace string
	Progress  func(resource string, count int)
}

// Begin starts a survey, and reads everything but pods.
func Begin(ctx context.Context, o Options) (*Survey, error) {
	s := &Survey{
		Policy: o.Policy, Tracker: readiness.NewTracker(o.Policy, o.Clock, nil), Nodes: map[string]*corev1.Node{},
		client: o.Client, clock: o.Clock, progress: o.Progress, caches: informers.NewSharedInformerFactory(nil, 0),
		namespaces: sets.New(o.Namespace), denied: map[string]sets.Set[string]{}, podsRead: sets.New[string](), podsWanted: sets.New[string](),
		foundIn: make([][]string, len(o.Policy.Agents)), ahead: sets.New[string](),
	}
	s.Resolver = &needs.Resolver{Policy: o.Policy, Listers: needs.ListersOf(s.caches), Agents: s.Tracker}
	for i := range o.Policy.Agents {
		s.namespaces.Insert(o.Policy.Agents[i].Namespaces()...)
		for _, signal := range o.Policy.Agents[i].PodSignals() {
			s.podsWanted.Insert(signal.Namespace)
		}
	}
	for _, name := range presets.StaticPods() {
		if _, listed := o.Policy.Index(name); listed {
			s.podsWanted.Insert(metav1.NamespaceSystem)
		}
	}
	s.namespaces = s.namespaces.Union(s.podsWanted).Delete(config.AnyNamespace)
	if s.podsWanted.Has(config.AnyNamespace) {
		s.podsWanted = sets.New(metav1.NamespaceAll)
	}
	for _, read := range []func(context.Context) error{s.readNamespaces, s.readDaemonSets, s.readNodes, s.readStorage, s.readOffers} {
		if err := read(ctx); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *Survey) readNamespaces(ctx context.Context) error {
	store := s.caches.Core().V1().Namespaces().Informer().GetStore()
	keep := func(namespace *corev1.Namespace) error {
		s.namespaces.Insert(namespace.Name)
		s.Tracker.SetNamespace(namespace)
		return store.Add(trimNamespace(namespace))
	}
	if err := each(ctx, s, request{resource: "namespaces"}, s.client.CoreV1().Namespaces().List, keep); err != nil || s.CanRead("namespaces") {
		return err
	}
	// A tenant can often read its own.
	for _, name := range sets.List(s.namespaces) {
		if namespace, err := s.client.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{}); err == nil {
			if err := keep(namespace); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *Survey) readDaemonSets(ctx context.Context) error {
	store := s.caches.Apps().V1().DaemonSets().Informer().GetStore()
	return s.everywhere("daemonsets", func(namespace string) error {
		return each(ctx, s, request{resource: "daemonsets", namespace: namespace}, s.client.AppsV1().DaemonSets(namespace).List, func(ds *appsv1.DaemonSet) error {
			ds = ds.DeepCopy()
			ds.ManagedFields, ds.Annotations = nil, nil
			s.Tracker.SetDaemonSet(ds)
			if ds.Namespace == metav1.NamespaceSystem || policy.HasHostAccess(&ds.Spec.Template.Spec) {
				// Its pods decide whether it is trusted; see policy.StandingOf.
				s.podsWanted.Insert(ds.Namespace)
			}
			for agent := range s.Policy.Matching(ds).Each() {
				s.podsWanted.Insert(ds.Namespace)
				s.foundIn[agent] = append(s.foundIn[agent], ds.Namespace)
			}
			return store.Add(ds)
		})
	})
}

func (s *Survey) readNodes(ctx context.Context) error {
	return each(ctx, s, request{resource: "nodes"}, s.client.CoreV1().Nodes().List, func(node *corev1.Node) error {
		s.Nodes[node.Name] = trimNode(node, s.Policy)
		s.Tracker.SetNode(s.withoutFutureTimes(s.Nodes[node.Name]))
		return nil
	})
}

func (s *Survey) csiAgents() (agents policy.Set) {
	for i := range s.Tracker.Installed().Each() {
		if s.Policy.Agents[i].CSIDriver != "" {
			agents.Add(i)
		}
	}
	return agents
}

func (s *Survey) readStorage(ctx context.Context) error {
	if s.csiAgents().IsEmpty() {
		return nil
	}
	core, storage := s.caches.Core().V1(), s.caches.Storage().V1()
	return errors.Join(
		each(ctx, s, request{resource: "csinodes"}, s.client.StorageV1().CSINodes().List, func(node *storagev1.CSINode) error {
			s.Tracker.SetCSINode(trimCSINode(node))
			return nil
		}),
		each(ctx, s, request{resource: "csidrivers"}, s.client.StorageV1().CSIDrivers().List, func(driver *storagev1.CSIDriver) error {
			return storage.CSIDrivers().Informer().GetStore().Add(&storagev1.CSIDriver{ObjectMeta: identity(&driver.ObjectMeta)})
		}),
		each(ctx, s, request{resource: "storageclasses"}, s.client.StorageV1().StorageClasses().List, func(class *storagev1.StorageClass) error {
			return storage.StorageClasses().Informer().GetStore().Add(class.DeepCopy())
		}),
		each(ctx, s, request{resource: "persistentvolumes"}, s.client.CoreV1().PersistentVolumes().List, func(volume *corev1.PersistentVolume) error {
			return core.PersistentVolumes().Informer().GetStore().Add(needs.TrimVolume(volume))
		}),
		s.everywhere("persistentvolumeclaims", func(namespace string) error {
			return each(ctx, s, request{resource: "persistentvolumeclaims", namespace: namespace}, s.client.CoreV1().PersistentVolumeClaims(namespace).List,
				func(claim *corev1.PersistentVolumeClaim) error {
					return core.PersistentVolumeClaims().Informer().GetStore().Add(needs.TrimClaim(claim))
				})
		}),
	)
}

// readOffers reads the RuntimeClasses and node-local Services from which agents are inferred.
func (s *Survey) readOffers(ctx context.Context) (err error) {
	if !s.Policy.Runtime().IsEmpty() {
		err = each(ctx, s, request{resource: "runtimeclasses"}, s.client.NodeV1().RuntimeClasses().List, func(class *nodev1.RuntimeClass) error {
			s.Tracker.SetRuntimeClass(class.DeepCopy())
			return nil
		})
	}
	if err != nil || s.Policy.Guesses().IsEmpty() {
		return err
	}
	return s.everywhere("services", func(namespace string) error {
		return each(ctx, s, request{resource: "services", namespace: namespace}, s.client.CoreV1().Services(namespace).List, func(service *corev1.Service) error {
			if infer.IsNodeLocal(service) {
				s.Tracker.SetService(nil, service.DeepCopy())
				s.podsWanted.Insert(service.Namespace)
			}
			return nil
		})
	})
}

// Pods visits the pods of a namespace, or of all with "", that have not
// finished. visit must not keep a pod: it would keep the pod's whole page.
func (s *Survey) Pods(ctx context.Context, namespace string, unboundOnly bool, visit func(*corev1.Pod)) error {
	read := func(namespace string) error {
		r := request{resource: "pods", namespace: namespace, fields: unfinished}
		if unboundOnly {
			r.fields += ",spec.nodeName="
		}
		err := each(ctx, s, r, s.client.CoreV1().Pods(namespace).List, func(pod *corev1.Pod) error {
			if !unboundOnly && (needs.DaemonSetOf(pod) != nil || kube.IsMirror(pod) || !s.Policy.SignalledBy(pod).IsEmpty()) {
				s.Tracker.SetPod(nil, s.podWithoutFutureTimes(trimDaemonPod(pod)))
			}
			visit(pod)
			return nil
		})
		if !unboundOnly && !s.denied["pods"].Has(namespace) {
			s.podsRead.Insert(namespace)
		}
		return err
	}
	if namespace != "" {
		return read(namespace)
	}
	return s.everywhere("pods", read)
}

// BoundPods visits the bound, unfinished pods of all namespaces, and reports whether that was allowed. It may be called after Finish.
func (s *Survey) BoundPods(ctx context.Context, visit func(*corev1.Pod)) (allowed bool, err error) {
	err = each(ctx, s, request{resource: "pods", fields: unfinished + ",spec.nodeName!="}, s.client.CoreV1().Pods("").List, func(pod *corev1.Pod) error {
		visit(pod)
		return nil
	})
	return s.CanRead("pods"), err
}

// Needs returns a pod's needs among the installed agents. It also has Finish read the pods of the DaemonSets that it needs.
func (s *Survey) Needs(pod *corev1.Pod) (needs.Needs, error) {
	needed, err := s.Resolver.Of(pod, s.Tracker.Installed())
	for _, ds := range needed.DaemonSets {
		s.podsWanted.Insert(ds.Namespace)
	}
	return needed, err
}

// Finish reads the agents' pods, if Pods has not, and makes the verdicts.
func (s *Survey) Finish(ctx context.Context) error {
	for _, namespace := range sets.List(s.podsWanted) {
		if !s.podsRead.HasAny("", namespace) {
			if err := s.Pods(ctx, namespace, false, func(*corev1.Pod) {}); err != nil {
				return err
			}
		}
	}
	s.Tracker.StartFromTimestamps()
	return nil
}

// MatchesNothing returns a message if the required agent matches nothing in the cluster, or else "". It needs a finished survey.
func (s *Survey) MatchesNothing(index int) string {
	agent, summary := &s.Policy.Agents[index], s.Tracker.Summaries()[index]
	switch {
	case summary.Missing:
		return fmt.Sprintf("agent %s matches nothing, so every pod that needs it would wait: it looks for %s", agent.Name, agent.Wanted())
	case agent.HasDaemonSets() || agent.Rule != "" || agent.CSIDriver == config.AnyDriver || summary.Nodes[readiness.Ready] > 0 || len(s.Nodes) == 0:
		return ""
	case agent.CSIDriver != "":
		return fmt.Sprintf("agent %s matches nothing: driver %s is ready on no node", agent.Name, agent.CSIDriver)
	}
	return fmt.Sprintf("agent %s matches nothing: readyWhen holds on no node", agent.Name)
}
