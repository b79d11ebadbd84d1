package needs

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/policy"
)

const (
	ruleRequired     = "annotation " + RequiresAnnotation + " names it"
	ruleStartUpOrder = "an agent's own pods wait only for the agents that are listed before it"
)

// DaemonSetOf returns the reference to the DaemonSet that controls the pod, or nil.
func DaemonSetOf(pod *corev1.Pod) *metav1.OwnerReference {
	ref := metav1.GetControllerOfNoCopy(pod)
	if ref == nil || ref.Kind != "DaemonSet" || ref.APIVersion != "apps/v1" {
		return nil
	}
	return ref
}

func (r *Resolver) owner(pod *corev1.Pod) *appsv1.DaemonSet {
	ref := DaemonSetOf(pod)
	if ref == nil {
		return nil
	}
	if ds := r.daemonSet(types.NamespacedName{Namespace: pod.Namespace, Name: ref.Name}); ds != nil && ds.UID == ref.UID {
		return ds
	}
	return nil
}

// daemonSet returns the named DaemonSet, or nil if it is missing or being deleted, and so starts no more pods.
func (r *Resolver) daemonSet(name types.NamespacedName) *appsv1.DaemonSet {
	ds, err := r.DaemonSets.DaemonSets(name.Namespace).Get(name.Name)
	if err != nil || ds.DeletionTimestamp != nil {
		return nil
	}
	return ds
}

// daemonSetsOf returns the agent's trusted DaemonSets, sorted by name.
func (r *Resolver) daemonSetsOf(agent *policy.Agent) []*appsv1.DaemonSet {
	all, _ := r.DaemonSets.List(labels.Everything())
	all = slices.DeleteFunc(all, func(ds *appsv1.DaemonSet) bool { return !agent.Matches(ds) || !r.believes(ds) })
	slices.SortFunc(all, func(a, b *appsv1.DaemonSet) int { return cmp.Compare(nameOf(a).String(), nameOf(b).String()) })
	return all
}

// believes reports whether a DaemonSet may decide what other pods wait for.
func (r *Resolver) believes(ds *appsv1.DaemonSet) bool {
	if ds.DeletionTimestamp != nil || r.Agents == nil {
		return ds.DeletionTimestamp == nil
	}
	standing, agents := r.Agents.Standing(ds)
	return standing == policy.Trusted || !agents.IsEmpty()
}

func nameOf(ds *appsv1.DaemonSet) types.NamespacedName {
	return types.NamespacedName{Namespace: ds.Namespace, Name: ds.Name}
}

// needsDaemonSet reports whether the pod waits for a DaemonSet that its annotation names.
// It does, unless that could make DaemonSets wait for each other.
func (s *subject) needsDaemonSet(name types.NamespacedName) (needed bool, rule string) {
	target := s.daemonSet(name)
	if s.owner == nil || target == nil {
		return true, ruleRequired
	}
	targetAgents := s.Policy.Matching(target)
	switch {
	case !s.ownerAgents.IsEmpty() && (targetAgents.IsEmpty() || targetAgents.First() >= s.ownerAgents.First()):
		return false, ruleStartUpOrder
	case s.waitsForOwner(target, sets.New[types.UID]()):
		return false, "it waits for this pod's DaemonSet in turn"
	}
	return true, ruleRequired
}

func (s *subject) waitsForOwner(ds *appsv1.DaemonSet, visited sets.Set[types.UID]) bool {
	if ds.UID == s.owner.UID {
		return true
	}
	// An agent's pods wait only for the agents that are listed before it, so no cycle runs through an agent's DaemonSet.
	if visited.Has(ds.UID) || !s.Policy.Matching(ds).IsEmpty() {
		return false
	}
	visited.Insert(ds.UID)
	requests, _ := s.requestsOf(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: ds.Namespace, Annotations: ds.Spec.Template.Annotations}})
	for _, name := range requests.daemonSets {
		if next := s.daemonSet(name); next != nil && s.waitsForOwner(next, visited) {
			return true
		}
	}
	return false
}

// Daemon is one of an agent's DaemonSets on one node.
type Daemon struct {
	Agent     *policy.Agent
	DaemonSet *appsv1.DaemonSet
	Pods      []*corev1.Pod
}
