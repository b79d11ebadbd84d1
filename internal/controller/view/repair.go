package view

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
)

// This file has the queries that repair needs. They all use the first profile.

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
	namespace, _ := v.profiles[0].resolver.Namespaces.Get(name)
	return namespace
}

// Gates reports whether pods that name the scheduler wait for the first profile's agents.
func (v *View) Gates(schedulerName string) bool {
	return slices.ContainsFunc(v.profiles, func(p *profile) bool {
		return p.name == schedulerName && p.policy.Digest == v.profiles[0].policy.Digest
	})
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

// Needs reports whether an untrimmed pod needs the agent.
// certain is false if the need is only assumed, because of a bad annotation, a failed expression or an unknown object.
func (v *View) Needs(pod *corev1.Pod, agent *policy.Agent) (needed, certain bool) {
	index, _ := v.profiles[0].policy.Index(agent.Name)
	its, fault := v.profiles[0].resolver.Of(pod, policy.Only(index))
	return fault != nil || !its.Agents.IsEmpty(), fault == nil && its.Assumed.IsEmpty()
}

// IsAgent reports whether the pod belongs to any agent or preset. A pod whose DaemonSet is not known counts as one that does.
func (v *View) IsAgent(pod *corev1.Pod) bool {
	if owner := needs.DaemonSetOf(pod); owner != nil {
		if ds, err := v.profiles[0].resolver.DaemonSets.DaemonSets(pod.Namespace).Get(owner.Name); err != nil || !v.profiles[0].policy.Matching(ds).IsEmpty() || policy.PresetOf(ds) != nil {
			return true
		}
	}
	return !v.profiles[0].policy.SignalledBy(pod).IsEmpty()
}

// Enforces reports whether pods wait for the agent.
func (v *View) Enforces(agent *policy.Agent) bool { return v.profiles[0].policy.Enforces(agent.Name) }
