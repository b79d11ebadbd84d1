// Package readiness answers one question: is this agent ready on this node,
// and if not, why? A verdict is a pure function of objects and a clock; the
// Tracker keeps verdicts indexed and announces their changes.
package readiness

import (
	"cmp"
	"fmt"
	"time"
)

// State is an agent's condition on one node.
type State string

// Every state but Ready closes the node to the pods that need the agent.
const (
	// Ready also covers an agent that has nothing to run on the node.
	Ready   State = "ready"
	Warming State = "warming"
	Stuck   State = "stuck"
	// Excluded means that the agent never runs on the node, and pods that need it cannot do without it.
	Excluded State = "excluded"
	// Missing means that the agent is required, and matches no DaemonSet.
	Missing State = "missing"
)

// FailOpen is why a closed node may serve as a last resort. Empty means that it may not.
type FailOpen string

// The values are those of the metric's reason label.
const (
	AfterTimeout FailOpen = "fail_open"
	ByNodeAge    FailOpen = "node_age"
	AfterStartup FailOpen = "after_startup"
	StandIn      FailOpen = "stand_in"
	Overridden   FailOpen = "override"
)

// Verdict is what is known of one agent on one node.
type Verdict struct {
	// Agent is the agent's name, or namespace/name for a DaemonSet in an annotation.
	Agent    string   `json:"agent"`
	State    State    `json:"state"`
	Cause    Cause    `json:"cause,omitempty"`
	FailOpen FailOpen `json:"failOpen,omitempty"`
	// Runs is false where the agent has nothing to run.
	Runs bool `json:"runs,omitempty"`
	// DaemonSet (namespace/name) and Pod are what blocks, where there is one.
	// For a missing agent, DaemonSet is what it looks for.
	DaemonSet string `json:"daemonSet,omitempty"`
	Pod       string `json:"pod,omitempty"`
	// Detail is the condition, the pods' selector or the CSI driver that blocks. For an excluded agent it is the part that it lacks.
	Detail string `json:"detail,omitempty"`
	// Since is when the agent turned ready, or unready.
	Since time.Time `json:"since,omitzero"`
	// NeverReady says that the agent has not been ready since the node was created. It is false if that is not known.
	NeverReady bool `json:"neverReady,omitempty"`
	// WasReady says that the node is up, and that the agent was ready after the node's last boot and then failed. It is false if that is not known.
	WasReady bool `json:"wasReady,omitempty"`

	// excludedOnceUp says that the node is not up yet, and that the agent will be Excluded once it is, unless the node's labels change.
	excludedOnceUp bool
}

// String names the agent and what it waits for. It holds no time and no node,
// so that equal verdicts add up in a pod's message.
func (v Verdict) String() string {
	switch v.State {
	case Ready:
		return fmt.Sprintf("agent %s is ready", v.Agent)
	case Missing:
		return fmt.Sprintf("agent %s is missing (no DaemonSet matches %s)", v.Agent, v.DaemonSet)
	case Excluded:
		if v.Detail != "" {
			return fmt.Sprintf("agent %s lacks its %s (%s does not run there)", v.Agent, v.Detail, v.DaemonSet)
		}
		return fmt.Sprintf("agent %s does not run there", v.Agent)
	}
	if what := cmp.Or(v.Detail, v.DaemonSet); what != "" && what != v.Agent {
		return fmt.Sprintf("agent %s is %s (%s: %s)", v.Agent, v.State, what, v.Cause)
	}
	return fmt.Sprintf("agent %s is %s (%s)", v.Agent, v.State, v.Cause)
}

// Access is what a node offers a pod, worst first.
type Access uint8

const (
	// Closed means that the node cannot take the pod.
	Closed Access = iota
	// Holdable means that only warming agents close the node, so the pod may be held there.
	Holdable
	// LastResort means that only agents that fail open close the node.
	LastResort
	// Open means that every needed agent is ready.
	Open
)

// AccessOf returns what a node with these blockers offers.
func AccessOf(blockers []Verdict) Access {
	access := Open
	for _, v := range blockers {
		access = min(access, v.access())
	}
	return access
}

func (v Verdict) access() Access {
	switch {
	case v.State == Ready:
		return Open
	case v.FailOpen != "":
		return LastResort
	case v.State == Warming:
		return Holdable
	}
	return Closed
}
