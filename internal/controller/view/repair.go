package view

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/stuck"
)

// This file has the queries that repair needs. They all use the first profile.

func (v *View) newResolver() *needs.Resolver {
	// The controller may not read volumes. With these empty, a need that rests on one counts as assumed.
	listers := needs.ListersOf(informers.NewSharedInformerFactory(nil, 0))
	listers.Namespaces, listers.DaemonSets = v.factory.Core().V1().Namespaces().Lister(), v.factory.Apps().V1().DaemonSets().Lister()
	return &needs.Resolver{Policy: v.profiles[0].policy, Listers: listers, Agents: v.profiles[0].tracker}
}

// withStarts trims the pod as stuck.Trim does, but keeps the times at which its sandbox and containers started.
func withStarts(pod *corev1.Pod) *corev1.Pod {
	trimmed := stuck.Trim(pod)
	trimmed.DeletionTimestamp = pod.DeletionTimestamp
	for _, c := range pod.Status.Conditions {
		if c.Type == corev1.PodReadyToStartContainers {
			trimmed.Status.Conditions = []corev1.PodCondition{c}
		}
	}
	for _, c := range pod.Status.InitContainerStatuses {
		trimmed.Status.InitContainerStatuses = append(trimmed.Status.InitContainerStatuses, corev1.ContainerStatus{Name: c.Name, State: c.State})
	}
	for _, c := range pod.Status.ContainerStatuses {
		trimmed.Status.ContainerStatuses = append(trimmed.Status.ContainerStatuses, corev1.ContainerStatus{State: c.State})
	}
	return trimmed
}

// OnNodeUpdate registers a function to call on each update of a node. Call it before Start.
func (v *View) OnNodeUpdate(changed func(old, node *corev1.Node)) error {
	_, err := v.factory.Core().V1().Nodes().Informer().AddEventHandler(kube.Handler(func(old, node *corev1.Node) {
		if old != nil {
			changed(old, node)
		}
	}, func(*corev1.Node) {}))
	return err
}

// Node returns the node, or nil if it is gone.
func (v *View) Node(name string) *corev1.Node {
	node, _ := v.factory.Core().V1().Nodes().Lister().Get(name)
	return node
}

// Namespace returns the namespace, or nil if it is not known.
func (v *View) Namespace(name string) *corev1.Namespace {
	namespace, _ := v.resolver.Namespaces.Get(name)
	return namespace
}

// Gates reports whether pods that name the scheduler wait for the first profile's agents.
func (v *View) Gates(schedulerName string) bool {
	return slices.ContainsFunc(v.profiles, func(p profile) bool { return p.name == schedulerName && p.policy.Digest == v.profiles[0].policy.Digest })
}

// RepairedAgents returns the node's DaemonSets of the agents that have repair set.
func (v *View) RepairedAgents(node string) []needs.Daemon {
	p := v.profiles[0]
	var repaired policy.Set
	for i := range p.policy.All().Each() {
		if p.policy.Agents[i].Repair {
			repaired.Add(i)
		}
	}
	return p.tracker.Daemons(node, needs.Needs{Agents: repaired})
}

// Needs reports whether an untrimmed pod needs the agent. certain is false if a fault or something unknown was counted as a need.
func (v *View) Needs(pod *corev1.Pod, agent *policy.Agent) (needed, certain bool) {
	index, _ := v.resolver.Policy.Index(agent.Name)
	its, fault := v.resolver.Of(pod, policy.Only(index))
	return fault != nil || !its.Agents.IsEmpty(), fault == nil && its.Assumed.IsEmpty()
}

// IsAgent reports whether the pod belongs to any agent or preset. A pod whose DaemonSet is not known counts as one that does.
func (v *View) IsAgent(pod *corev1.Pod) bool {
	if owner := needs.DaemonSetOf(pod); owner != nil {
		if ds, err := v.resolver.DaemonSets.DaemonSets(pod.Namespace).Get(owner.Name); err != nil || !v.resolver.Policy.Matching(ds).IsEmpty() || policy.PresetOf(ds) != nil {
			return true
		}
	}
	return !v.resolver.Policy.SignalledBy(pod).IsEmpty()
}

// Enforces reports whether pods wait for the agent.
func (v *View) Enforces(agent *policy.Agent) bool { return v.resolver.Policy.Enforces(agent.Name) }
