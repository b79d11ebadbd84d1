// Package needs answers one question: which agents does this pod need?
package needs

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	appslisters "k8s.io/client-go/listers/apps/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	storagelisters "k8s.io/client-go/listers/storage/v1"
	"k8s.io/utils/lru"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/config/presets"
	"github.com/daemongate/daemongate/internal/policy"
)

// Needs is what must be ready on a node before a pod is bound to it.
type Needs struct {
	Agents policy.Set
	// DaemonSets are needed individually: those that the pod's annotation names, and the CNI if the pod does not need its whole agent.
	DaemonSets []types.NamespacedName
	// Everywhere are the entries of DaemonSets that also close a node on which they do not run.
	Everywhere []types.NamespacedName
	// Drivers are the pod's CSI drivers that no agent names. If there are any, Agents includes the agent with csiDriver "*".
	Drivers []string
	// Guesses are the DaemonSets that the pod uses of each inferred agent in Agents. With none for an agent, it needs them all.
	Guesses []Guess
	// Handler is the handler of the pod's RuntimeClass. If it is set, Agents includes the inferred agent "runtime".
	Handler string
	// Daemon marks a DaemonSet's pod, which may go to a node that is not Ready.
	Daemon bool
	// Assumed are the Agents that count only because something could not be looked up, or an expression failed.
	Assumed policy.Set
}

// None reports whether every node is open to the pod.
func (n Needs) None() bool { return n.Agents.IsEmpty() && len(n.DaemonSets) == 0 }

// Equal reports whether both wait for the same things.
func (n Needs) Equal(other Needs) bool {
	return n.Agents == other.Agents && n.Daemon == other.Daemon && slices.Equal(n.Guesses, other.Guesses) && n.SameBeyondAgents(other)
}

// BeyondAgents reports whether the pod needs individual DaemonSets, CSI drivers or a runtime handler, for which no verdict is stored on each node.
func (n Needs) BeyondAgents() bool { return len(n.DaemonSets)+len(n.Drivers)+len(n.Handler) > 0 }

// SameBeyondAgents reports whether both need the same individual DaemonSets, CSI drivers and runtime handler.
func (n Needs) SameBeyondAgents(other Needs) bool {
	return slices.Equal(n.DaemonSets, other.DaemonSets) && slices.Equal(n.Everywhere, other.Everywhere) && slices.Equal(n.Drivers, other.Drivers) && n.Handler == other.Handler
}

// Listers are the caches that a Resolver reads.
type Listers struct {
	Namespaces     corelisters.NamespaceLister
	Claims         corelisters.PersistentVolumeClaimLister
	Volumes        corelisters.PersistentVolumeLister
	StorageClasses storagelisters.StorageClassLister
	DaemonSets     appslisters.DaemonSetLister
	// CSIDrivers may be nil. The provisioner of an unbound claim then counts only if an agent names it.
	CSIDrivers storagelisters.CSIDriverLister
}

// ListersOf returns the listers of a factory's informers.
func ListersOf(factory informers.SharedInformerFactory) Listers {
	core := factory.Core().V1()
	return Listers{
		Namespaces:     core.Namespaces().Lister(),
		Claims:         core.PersistentVolumeClaims().Lister(),
		Volumes:        core.PersistentVolumes().Lister(),
		StorageClasses: factory.Storage().V1().StorageClasses().Lister(),
		DaemonSets:     factory.Apps().V1().DaemonSets().Lister(),
		CSIDrivers:     factory.Storage().V1().CSIDrivers().Lister(),
	}
}

// Agents is what the readiness Tracker knows of the cluster's DaemonSets.
type Agents interface {
	Installed() policy.Set
	Standing(*appsv1.DaemonSet) (policy.Standing, policy.Set)
	// Inferences never returns nil.
	Inferences() *Inferences
}

// Resolver works out needs. It is safe for concurrent use.
type Resolver struct {
	Policy *policy.Policy
	Listers
	// Agents may be nil. Then only the agents passed to a call count as installed, and every DaemonSet is trusted.
	Agents Agents
	// EnforcedOnly leaves out all that is in Audit mode.
	EnforcedOnly bool

	memo *lru.Cache
}

// Of returns the pod's needs, leaving out the agents that are not among the
// given ones: their rules are not run. An error is a fault in the pod's
// annotations, worded for its owner; the pod must then wait.
func (r *Resolver) Of(pod *corev1.Pod, among policy.Set) (Needs, error) {
	among = r.MayNeed(pod, among)
	if r.EnforcedOnly {
		among = among.Intersect(r.Policy.Enforced())
	}
	if among == r.Policy.AnyDriver() && !mayUseCSI(pod) {
		among = policy.Set{}
	}
	if among.IsEmpty() && !r.isAnnotated(pod) {
		return Needs{}, nil
	}
	s, err := r.subject(pod, among)
	if err != nil {
		return Needs{}, err
	}
	needs := Needs{Daemon: s.owner != nil}
	for agent := range among.Without(r.Policy.Inferred()).Each() {
		s.assumed = false
		if needed, _ := s.needsAgent(agent); needed {
			needs.Agents.Add(agent)
			if s.assumed {
				needs.Assumed.Add(agent)
			}
		}
	}
	if needs.Agents.Overlaps(r.Policy.AnyDriver()) {
		needs.Drivers = s.unnamedDrivers()
	}
	for _, name := range s.requests.daemonSets {
		needed, _ := s.needsDaemonSet(name)
		if needed {
			needs.DaemonSets = append(needs.DaemonSets, name)
		}
		if needed && slices.Contains(s.requests.everywhere, name) {
			needs.Everywhere = append(needs.Everywhere, name)
		}
	}
	needs.DaemonSets = append(needs.DaemonSets, s.network(among)...)
	for agent := range among.Intersect(r.Policy.Inferred()).Each() {
		s.addInferred(agent, &needs)
	}
	return needs, nil
}

// MayNeed returns among, less the agents that cheap checks of the pod rule out. It runs no expression and looks up no volume.
func (r *Resolver) MayNeed(pod *corev1.Pod, among policy.Set) policy.Set {
	if inferred := among.Intersect(r.Policy.Inferred()); !inferred.IsEmpty() && !r.isAnnotated(pod) {
		among = among.Without(inferred.Without(r.matchesOf(pod).agents))
	}
	// An annotated pod, a DaemonSet's pod or a readyWhen pod can need an agent, or one of its DaemonSets, whatever the agent's rules say.
	if r.isAnnotated(pod) || DaemonSetOf(pod) != nil || !r.Policy.SignalledBy(pod).IsEmpty() {
		return among
	}
	namespace, _ := r.Namespaces.Get(pod.Namespace)
	mayMount, left := mayUseCSI(pod), among
	for i := range among.Each() {
		if agent := &r.Policy.Agents[i]; (agent.CSIDriver != "" && !mayMount) || agent.Expression.RulesOut(pod, namespace) {
			left.Remove(i)
		}
	}
	return left
}

// Decision says whether a pod needs an agent, and by which rule.
type Decision struct {
	// Name is the agent's name, or namespace/name for a DaemonSet in an annotation.
	Name   string
	Needed bool
	Rule   string
}

// Explain gives the reasons behind Of.
func (r *Resolver) Explain(pod *corev1.Pod, among policy.Set) ([]Decision, error) {
	s, err := r.subject(pod, among)
	if err != nil {
		return nil, err
	}
	var decisions []Decision
	for agent := range among.Without(r.Policy.Inferred()).Each() {
		needed, rule := s.needsAgent(agent)
		decisions = append(decisions, Decision{r.Policy.Agents[agent].Name, needed, rule})
	}
	for _, name := range s.requests.daemonSets {
		needed, rule := s.needsDaemonSet(name)
		decisions = append(decisions, Decision{name.String(), needed, rule})
	}
	for _, name := range s.network(among) {
		decisions = append(decisions, Decision{name.String(), true, ruleNetwork})
	}
	return s.explainInferred(decisions), nil
}

// subject is one pod, with what has been looked up about it so far.
type subject struct {
	*Resolver
	pod       *corev1.Pod
	among     policy.Set
	requests  requests
	variables policy.Variables
	// owner is the DaemonSet that controls the pod, if any.
	owner *appsv1.DaemonSet
	// ownerAgents are the agents that owner, or the pod itself, is a part of.
	ownerAgents policy.Set
	// assumed is set when a rule counts as a match only because an object is not known, or an expression failed.
	assumed bool
}

func (r *Resolver) subject(pod *corev1.Pod, among policy.Set) (*subject, error) {
	requests, err := r.requestsOf(pod)
	if r.EnforcedOnly && r.Policy.AuditAnnotations {
		requests.daemonSets, err = nil, nil
	}
	if err != nil {
		return nil, err
	}
	s := &subject{Resolver: r, pod: pod, among: among, requests: requests, owner: r.owner(pod), ownerAgents: r.Policy.SignalledBy(pod)}
	if s.owner != nil {
		s.ownerAgents = s.ownerAgents.Union(r.Policy.Matching(s.owner))
	}
	s.requests.bootstrap = s.requests.bootstrap || s.runsOnAnyNode()
	s.variables.Pod = pod
	// A namespace that is not cached yet stays nil, and then matches every rule.
	s.variables.Namespace, _ = r.Namespaces.Get(pod.Namespace)
	return s, nil
}

func (s *subject) needsAgent(index int) (needed bool, rule string) {
	agent := &s.Policy.Agents[index]
	switch {
	case !s.ownerAgents.IsEmpty() && index >= s.ownerAgents.First():
		return false, ruleStartUpOrder
	case s.requests.required.Has(index):
		return true, ruleRequired
	case s.Policy.Detected && index >= presets.Networks() && !s.ownerAgents.IsEmpty() && s.owner != nil && policy.IsCNI(s.owner):
		return false, "a CNI's own pods wait only for other CNIs"
	case s.requests.skipped.Has(index):
		return false, "annotation " + SkipAnnotation + " names it"
	case s.mayMountFor(index):
		return false, "it is a CSI driver's pod, and the agent's own pods may need that driver"
	case s.startsAhead(index) && s.runsOnAnyNode():
		return false, "its DaemonSet tolerates every taint, so it waits only for the CNI and for what it uses itself"
	case s.startsAhead(index):
		return false, ruleBootstrap
	}
	needed, rule = true, "every pod needs it"
	switch {
	case agent.CSIDriver == config.AnyDriver:
		needed, rule = s.usesUnnamedDriver()
	case agent.CSIDriver != "":
		needed, rule = s.usesDriver(agent.CSIDriver)
	case isForWindows(s.pod) && s.isForLinuxOnly(agent):
		needed, rule = false, "it is a Windows pod, and the agent is for Linux only"
	}
	if !needed {
		return false, rule
	}
	if selected, by := s.selectedBy(agent); by != "" && (!selected || agent.CSIDriver == "") {
		return selected, by
	}
	return needed, rule
}

// selectedBy reports whether the agent's pods.selector, pods.namespaceSelector and pods.expression all select the pod.
// It tries the cheapest first. rule is empty if the agent has none of them.
func (s *subject) selectedBy(agent *policy.Agent) (selected bool, rule string) {
	if agent.PodSelector != nil {
		if !agent.PodSelector.Matches(labels.Set(s.pod.Labels)) {
			return false, "pods.selector does not match"
		}
		rule = "pods.selector matches"
	}
	if agent.NamespaceSelector != nil {
		switch namespace := s.variables.Namespace; {
		case namespace == nil:
			s.assumed = true
			rule = "the namespace's labels are not known, which counts as a match"
		case agent.NamespaceSelector.Matches(labels.Set(namespace.Labels)):
			rule = "pods.namespaceSelector matches"
		default:
			return false, "pods.namespaceSelector does not match"
		}
	}
	if agent.Expression != nil {
		switch matches, err := s.matches(agent.Expression); {
		case err != nil:
			s.assumed = true
			rule = "pods.expression failed, which counts as a match: " + err.Error()
		case matches:
			rule = "pods.expression is true"
		default:
			return false, "pods.expression is false"
		}
	}
	return true, rule
}
