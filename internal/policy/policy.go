// Package policy compiles the plugin's args into the form that decisions are
// made from: presets filled in, defaults applied, selectors and CEL parsed.
package policy

import (
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/config/presets"
	"github.com/daemongate/daemongate/internal/infer"
)

// Policy is immutable once compiled.
type Policy struct {
	// Audit says that no pod waits for anything.
	Audit bool
	// AuditAnnotations says that the general mode is Audit, even if some agent is enforced.
	AuditAnnotations bool
	HoldTimeout      time.Duration
	PreemptAfter     time.Duration
	StuckAfter       time.Duration
	DaemonSetRoom    time.Duration
	// PrepullNamespace is empty where prepull is off.
	PrepullNamespace string
	// Agents are in start-up order.
	Agents []Agent
	// Detected says that the presets are among the agents.
	Detected bool
	// OnlyScheduler says that the profile is default-scheduler, so that every pod comes to it, with no routing.
	OnlyScheduler bool
	// Digest is the same for args that say the same, however they are written.
	Digest string
	// Warnings are about args that load, but may not do what they seem to.
	Warnings []string

	// disabled names the presets that the args disable.
	disabled                            []string
	ignoredTaints                       []string
	enforced, anyDriver, ofNode, ofPods Set
	guesses, runtime                    Set
}

// Agent is a compiled config.Agent. A duration of zero means never, or none.
type Agent struct {
	Name     string
	Optional bool
	// AllowMissing says that the operator knows that it matches nothing yet.
	AllowMissing bool
	// Detected says that the args do not list it.
	Detected bool
	// Rule is set for an inferred agent; see package infer.
	Rule      string
	CSIDriver string
	// AllNodes closes a node on which the agent never runs.
	AllNodes bool
	// Repair says that a pod which starts before the agent stays broken until it is replaced.
	Repair bool

	MinReady, StuckAfter, FailOpenAfter, MaxNodeAge time.Duration

	// Each of these is nil when it was not given.
	PodSelector, NamespaceSelector, NodeSelector labels.Selector
	Expression                                   *Expression
	ReadyWhen                                    *Signals
	// AfterStartup is empty by default, which means config.StayClosed.
	AfterStartup config.AfterStartup

	daemonSets, except []daemonSetMatch
	exceptNodes        []labels.Selector
}

// Signals are a compiled config.ReadyWhen.
type Signals struct {
	Conditions []config.NodeCondition
	// Expression may be nil.
	Expression *Expression
	Pods       []*PodSignal
	// Labels are alternatives.
	Labels []labels.Selector
}

// PodSignal selects the pods of which one must be Ready on a node.
type PodSignal struct {
	Namespace string
	Selector  labels.Selector
}

// Matches reports whether the pod has the signal's namespace and labels. It does not look at the pod's node.
func (s *PodSignal) Matches(pod *corev1.Pod) bool {
	return (s.Namespace == config.AnyNamespace || s.Namespace == pod.Namespace) && s.Selector.Matches(labels.Set(pod.Labels))
}

// String describes the selected pods as namespace/*{selector}.
func (s *PodSignal) String() string {
	return daemonSetMatch{namespace: s.Namespace, selector: s.Selector}.String()
}

// All returns the set of every agent.
func (p *Policy) All() Set { return Before(len(p.Agents)) }

// Enforced returns the agents that pods wait for. The others are in Audit mode.
func (p *Policy) Enforced() Set { return p.enforced }

// Enforces reports whether pods wait for the named agent. A name that is not an agent's follows args.mode.
func (p *Policy) Enforces(name string) bool {
	if agent, configured := p.Index(name); configured {
		return p.enforced.Has(agent)
	}
	return !p.AuditAnnotations
}

// AnyDriver returns the agent, if there is one, that stands for the CSI drivers which no other names.
func (p *Policy) AnyDriver() Set { return p.anyDriver }

// Guesses returns the inferred agents that stand for DaemonSets. A pod waits only for the DaemonSets that it uses, until they fail open.
func (p *Policy) Guesses() Set { return p.guesses }

// Runtime returns the inferred agent, if there is one, that stands for the handlers of RuntimeClasses.
func (p *Policy) Runtime() Set { return p.runtime }

// Inferred returns the agents that a rule finds.
func (p *Policy) Inferred() Set { return p.guesses.Union(p.runtime) }

// OnDemand returns the agents that have no single state on a node, because it depends on the pod's CSI drivers or runtime handler.
func (p *Policy) OnDemand() Set { return p.anyDriver.Union(p.runtime) }

// ConcernsFew reports whether the agent is inferred and is no CNI. Few pods need such an agent, so its being unready
// is worth reporting only if a pod waits for it.
func (a *Agent) ConcernsFew() bool { return a.Rule != "" && a.Rule != infer.CNIPlugin }

// ReadingNodes returns the agents that have a condition or an expression among their signals.
func (p *Policy) ReadingNodes() Set { return p.ofNode }

// SignalledBy returns the agents whose readyWhen.pods match the pod.
func (p *Policy) SignalledBy(pod *corev1.Pod) (agents Set) {
	for i := range p.ofPods.Each() {
		if slices.ContainsFunc(p.Agents[i].ReadyWhen.Pods, func(s *PodSignal) bool { return s.Matches(pod) }) {
			agents.Add(i)
		}
	}
	return agents
}

// Index finds an agent by name.
func (p *Policy) Index(name string) (int, bool) {
	for i := range p.Agents {
		if p.Agents[i].Name == name {
			return i, true
		}
	}
	return 0, false
}

// Names returns the names of the agents in a set.
func (p *Policy) Names(agents Set) []string {
	var names []string
	for i := range agents.Each() {
		names = append(names, p.Agents[i].Name)
	}
	return names
}

// Matching returns the agents that a DaemonSet is a part of.
func (p *Policy) Matching(ds *appsv1.DaemonSet) Set {
	var agents Set
	for i := range p.Agents {
		if p.Agents[i].Matches(ds) {
			agents.Add(i)
		}
	}
	return agents
}

// LeavesOut reports whether the args take a DaemonSet out of a preset or a listed agent, or disable its preset.
func (p *Policy) LeavesOut(ds *appsv1.DaemonSet) bool {
	if preset := PresetOf(ds); preset != nil && slices.Contains(p.disabled, preset.Name) {
		return true
	}
	return slices.ContainsFunc(p.Agents, func(a Agent) bool {
		return a.Rule == "" && !a.Detected && anyMatches(a.daemonSets, ds) && a.Excepts(ds)
	})
}

// IgnoresTaint reports whether a taint comes and goes by itself, and so says
// nothing about where a DaemonSet will run.
func (p *Policy) IgnoresTaint(key string) bool {
	return slices.ContainsFunc(p.ignoredTaints, func(pattern string) bool {
		if prefix, wildcard := strings.CutSuffix(pattern, "*"); wildcard {
			return strings.HasPrefix(key, prefix)
		}
		return key == pattern
	})
}

// IgnoredByArgs returns the args' ignoreTaints.
func (p *Policy) IgnoredByArgs() []string {
	return slices.Clone(p.ignoredTaints[len(presets.TransientTaints()):])
}

// Matches reports whether the DaemonSet is one of the agent's.
func (a *Agent) Matches(ds *appsv1.DaemonSet) bool {
	return anyMatches(a.daemonSets, ds) && !a.Excepts(ds)
}

// Lists reports whether the operator's own entries match the DaemonSet, which then needs no other reason to be trusted.
func (a *Agent) Lists(ds *appsv1.DaemonSet) bool {
	return slices.ContainsFunc(a.daemonSets, func(m daemonSetMatch) bool { return m.listed && m.matches(&ds.ObjectMeta) })
}

// Expects reports whether the agent looks for this very DaemonSet, by name or label, and not for whatever a namespace has.
func (a *Agent) Expects(ds *appsv1.DaemonSet) bool {
	return slices.ContainsFunc(a.daemonSets, func(m daemonSetMatch) bool {
		return (m.name != "" || m.selector != nil) && m.matches(&ds.ObjectMeta)
	})
}

// Excepts reports whether the agent leaves the DaemonSet out on purpose.
func (a *Agent) Excepts(ds *appsv1.DaemonSet) bool { return anyMatches(a.except, ds) }

func anyMatches(matches []daemonSetMatch, ds *appsv1.DaemonSet) bool {
	return slices.ContainsFunc(matches, func(m daemonSetMatch) bool { return m.matches(&ds.ObjectMeta) })
}

// Resembles reports whether the DaemonSet would match in another namespace, and as which part.
func (a *Agent) Resembles(ds *appsv1.DaemonSet) (part string, resembles bool) {
	for _, m := range a.daemonSets {
		m.namespace = config.AnyNamespace
		if m.matches(&ds.ObjectMeta) {
			return m.part, true
		}
	}
	return "", false
}

// HasParts reports whether any of the agent's DaemonSets has a part.
func (a *Agent) HasParts() bool {
	return slices.ContainsFunc(a.daemonSets, func(m daemonSetMatch) bool { return m.part != "" })
}

// PartOf returns the part that one of the agent's DaemonSets plays. It is empty for most agents.
func (a *Agent) PartOf(ds *appsv1.DaemonSet) string {
	for _, m := range a.daemonSets {
		if m.part != "" && m.matches(&ds.ObjectMeta) {
			return m.part
		}
	}
	return ""
}

// ExpectedOn reports whether the agent's nodeSelector and exceptNodes include the node. A nil (unknown) node counts as included.
func (a *Agent) ExpectedOn(node *corev1.Node) bool {
	selects := func(selector labels.Selector) bool { return selector.Matches(labels.Set(node.Labels)) }
	return node == nil || ((a.NodeSelector == nil || selects(a.NodeSelector)) && !slices.ContainsFunc(a.exceptNodes, selects))
}

// PodSignals returns the agent's readyWhen.pods, or nil if it has none.
func (a *Agent) PodSignals() []*PodSignal {
	if a.ReadyWhen == nil {
		return nil
	}
	return a.ReadyWhen.Pods
}

// OptIn reports whether only pods that use the agent need it: by a CSI driver, or by a detected preset's own rule.
func (a *Agent) OptIn() bool {
	return a.CSIDriver != "" || (a.Expression != nil && a.Expression.ofPreset)
}

// HasDaemonSets reports whether the agent looks for DaemonSets. One that has only a CSI driver or a readyWhen does not.
func (a *Agent) HasDaemonSets() bool { return len(a.daemonSets) > 0 }

// Namespaces returns the namespaces in which the agent looks for DaemonSets, with "*" for any.
func (a *Agent) Namespaces() []string {
	namespaces := make([]string, len(a.daemonSets))
	for i, m := range a.daemonSets {
		namespaces[i] = m.namespace
	}
	return namespaces
}

// Wanted describes the DaemonSets that the agent looks for.
func (a *Agent) Wanted() string { return describe(a.daemonSets) }

func describe(matches []daemonSetMatch) string {
	texts := make([]string, len(matches))
	for i, m := range matches {
		texts[i] = m.String()
	}
	return strings.Join(texts, " or ")
}

// LooksFor returns a key that is equal for agents with the same DaemonSets, driver and signals.
func (a *Agent) LooksFor() string {
	text := fmt.Sprint(a.Wanted(), describe(a.except), a.CSIDriver)
	if when := a.ReadyWhen; when != nil {
		text += fmt.Sprint(when.Conditions, when.Pods, when.Labels, ptr.Deref(when.Expression, Expression{}).source)
	}
	return text
}

type daemonSetMatch struct {
	namespace, name, part string
	selector              labels.Selector
	// listed says that the operator wrote this entry, and no preset.
	listed bool
}

func (m daemonSetMatch) matches(ds *metav1.ObjectMeta) bool {
	return (m.namespace == config.AnyNamespace || m.namespace == ds.Namespace) &&
		(m.name == "" || m.name == ds.Name) &&
		(m.selector == nil || m.selector.Matches(labels.Set(ds.Labels)))
}

func (m daemonSetMatch) String() string {
	text := m.namespace + "/" + m.name
	if m.name == "" {
		text += "*"
	}
	if m.selector != nil {
		text += "{" + m.selector.String() + "}"
	}
	return text
}
