// Package config is the versioned API of the AgentReadiness plugin's args.
package config

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// PluginName is the plugin's name in a KubeSchedulerConfiguration.
	PluginName = "AgentReadiness"
	// SchedulerName is the profile that is served when none is configured.
	SchedulerName = "daemongate"

	// APIVersion versions the args, as it does those of in-tree plugins.
	APIVersion = "kubescheduler.config.k8s.io/v1"
	// Kind is the kind that the args may state.
	Kind = PluginName + "Args"

	// AnyNamespace makes a DaemonSetMatch look in every namespace.
	AnyNamespace = "*"
	// AnyDriver is the CSIDriver of an agent that stands for every driver which no other names.
	AnyDriver = "*"
)

// Mode says whether the plugin blocks pods or only reports.
type Mode string

// The modes.
const (
	Enforce Mode = "Enforce"
	Audit   Mode = "Audit"
)

// NodeScope says what becomes of a node on which an agent never runs.
type NodeScope string

// With EligibleNodes such a node is open; with AllNodes it is closed.
const (
	EligibleNodes NodeScope = "Eligible"
	AllNodes      NodeScope = "All"
)

// AfterStartup says what an agent's failure means once it has been ready since its node's boot.
type AfterStartup string

// With StayClosed the node closes as during start-up, with FailOpen it takes pods as a last resort, and with Ignore it stays open.
const (
	StayClosed AfterStartup = "Enforce"
	FailOpen   AfterStartup = "FailOpen"
	Ignore     AfterStartup = "Ignore"
)

// Args configures the plugin for one profile.
type Args struct {
	APIVersion string `json:"apiVersion,omitempty"`
	Kind       string `json:"kind,omitempty"`

	Mode *Mode `json:"mode,omitempty"`
	// HoldTimeout limits a pod's hold on a warming node. Zero means that no pod is held.
	HoldTimeout *metav1.Duration `json:"holdTimeout,omitempty"`
	// PreemptAfter is how long a pod that fits a warming node waits before it preempts.
	PreemptAfter *metav1.Duration `json:"preemptAfter,omitempty"`
	// DaemonSetRoom is how long a node keeps room for a DaemonSet's pod that has not landed. Zero means that it keeps none.
	DaemonSetRoom *metav1.Duration `json:"daemonSetRoom,omitempty"`
	// StuckAfter is how long an agent may be unready before its node is reported.
	StuckAfter *metav1.Duration `json:"stuckAfter,omitempty"`
	// IgnoreTaints are start-up taint keys, or "prefix/*", besides the built-in ones.
	IgnoreTaints []string `json:"ignoreTaints,omitempty"`
	// Detect adds the presets that are installed to Agents. It is true by default.
	Detect *bool `json:"detect,omitempty"`
	// AgentNamespaces are those besides kube-system in which a DaemonSet may declare itself an agent.
	AgentNamespaces []string `json:"agentNamespaces,omitempty"`
	// Prepull has a warming node pull the images of the pods that wait for it. Left out, it is off.
	Prepull *Prepull `json:"prepull,omitempty"`
	// Agents are in start-up order.
	Agents []Agent `json:"agents,omitempty"`
}

// Prepull configures where the pods that pull images are created.
type Prepull struct {
	Namespace string `json:"namespace"`
}

// Agent is a per-node service that pods wait for. A field that is nil comes
// from the preset, if there is one.
type Agent struct {
	Name   string `json:"name,omitempty"`
	Preset string `json:"preset,omitempty"`
	// Rule names the inference rule that finds the agent's DaemonSets, and the pods that need each. Only an inferred agent's preset sets it.
	Rule string `json:"-"`
	// Disabled takes a preset out of detection.
	Disabled bool `json:"disabled,omitempty"`
	// Mode overrides Args.Mode for this agent.
	Mode *Mode `json:"mode,omitempty"`

	DaemonSets []DaemonSetMatch `json:"daemonSets,omitempty"`
	Except     []DaemonSetMatch `json:"except,omitempty"`
	// Optional means that pods do not wait for the agent while no DaemonSet matches it.
	Optional *bool `json:"optional,omitempty"`
	// AllowMissing lets a new configuration take effect although this agent matches nothing yet.
	AllowMissing bool `json:"allowMissing,omitempty"`
	// CSIDriver limits the agent to that driver's users, and adds the CSINode check.
	CSIDriver *string    `json:"csiDriver,omitempty"`
	Pods      *PodMatch  `json:"pods,omitempty"`
	Nodes     *NodeScope `json:"nodes,omitempty"`
	// NodeSelector is where the agent is expected, whether or not its DaemonSets select those nodes yet.
	NodeSelector *metav1.LabelSelector `json:"nodeSelector,omitempty"`
	// ExceptNodes select the nodes on which no pod needs the agent.
	ExceptNodes  []metav1.LabelSelector `json:"exceptNodes,omitempty"`
	ReadyWhen    *ReadyWhen             `json:"readyWhen,omitempty"`
	AfterStartup *AfterStartup          `json:"afterStartup,omitempty"`
	// Repair says that a pod which starts before the agent stays broken until it is replaced. Only the controller acts on it.
	Repair *bool `json:"repair,omitempty"`

	MinReady      *metav1.Duration `json:"minReady,omitempty"`
	StuckAfter    *metav1.Duration `json:"stuckAfter,omitempty"`
	FailOpenAfter *metav1.Duration `json:"failOpenAfter,omitempty"`
	MaxNodeAge    *metav1.Duration `json:"maxNodeAge,omitempty"`
}

// DaemonSetMatch selects DaemonSets. All that is given must match.
type DaemonSetMatch struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name,omitempty"`
	// Selector is on the DaemonSet's own labels, not on those of its pods.
	Selector *metav1.LabelSelector `json:"selector,omitempty"`
	// Part groups an agent's DaemonSets by role, such as driver and provider. A node needs one DaemonSet of each installed part.
	Part string `json:"part,omitempty"`
}

// ReadyWhen lists readiness checks besides, or in place of, an agent's DaemonSets. All must pass.
type ReadyWhen struct {
	Conditions []NodeCondition `json:"conditions,omitempty"`
	// Expression is a CEL expression with the variable node.
	Expression string `json:"expression,omitempty"`
	// Labels are alternatives: the node must match one.
	Labels []metav1.LabelSelector `json:"labels,omitempty"`
	// Pods must each have a match on the node that is Ready.
	Pods []ReadyPod `json:"pods,omitempty"`
}

// NodeCondition is a condition that the node must have.
type NodeCondition struct {
	Type corev1.NodeConditionType `json:"type"`
	// Status is "True" by default.
	Status corev1.ConditionStatus `json:"status,omitempty"`
}

// ReadyPod selects pods of any controller, or static ones.
type ReadyPod struct {
	Namespace string                `json:"namespace"`
	Selector  *metav1.LabelSelector `json:"selector,omitempty"`
}

// PodMatch selects the pods that need an agent. All that is given must match.
type PodMatch struct {
	Selector          *metav1.LabelSelector `json:"selector,omitempty"`
	NamespaceSelector *metav1.LabelSelector `json:"namespaceSelector,omitempty"`
	// Expression is a CEL expression with the variables pod and namespaceObject.
	Expression string `json:"expression,omitempty"`
}
