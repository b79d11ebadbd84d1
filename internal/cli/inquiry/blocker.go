package inquiry

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/daemongate/daemongate/internal/readiness"
)

// Blocker is an agent that closes a node.
type Blocker struct {
	Node      string             `json:"node"`
	Agent     string             `json:"agent"`
	State     readiness.State    `json:"state"`
	Cause     readiness.Cause    `json:"cause,omitempty"`
	Since     metav1.Time        `json:"since,omitzero"`
	FailOpen  readiness.FailOpen `json:"failOpen,omitempty"`
	DaemonSet string             `json:"daemonSet,omitempty"`
	Pod       string             `json:"pod,omitempty"`
	// Detail is the condition, selector, driver or part that blocks.
	Detail string `json:"detail,omitempty"`
	// WasReady says that the agent has been ready since the node's boot. It is false if that is not known.
	WasReady bool `json:"wasReady,omitempty"`

	// WaitingPods is set by status, and counts the pods that could use the node and need this agent.
	WaitingPods int `json:"waitingPods,omitempty"`
	// nodeIsDead says that the node's kubelet has stopped reporting.
	nodeIsDead bool
	neverReady bool
}

// BlockerOf returns the blocker for an unready agent.
func BlockerOf(node string, v readiness.Verdict) Blocker {
	b := Blocker{Node: node, Agent: v.Agent, State: v.State, Cause: v.Cause, FailOpen: v.FailOpen, DaemonSet: v.DaemonSet, Pod: v.Pod, Detail: v.Detail, WasReady: v.WasReady}
	b.neverReady = v.NeverReady
	if v.State == readiness.Warming || v.State == readiness.Stuck {
		b.Since = metav1.NewTime(v.Since)
	}
	return b
}

// IsStuck reports whether the agent has been unready for longer than stuckAfter.
func (b Blocker) IsStuck() bool { return b.State == readiness.Stuck }

func compareBlockers(a, b Blocker) int { return cmp.Compare(a.Node, b.Node) }

// BlockerHeader names the columns of Row.
const BlockerHeader = "NODE|AGENT|STATE|FOR|CAUSE|AGENT POD"

// Row returns the blocker as a table's row.
func (b Blocker) Row(now time.Time) []string {
	cause := string(b.Cause)
	switch b.State {
	case readiness.Missing:
		cause = "no DaemonSet matches"
	case readiness.Excluded:
		cause = "does not run there"
	}
	if b.Detail != "" {
		cause = b.Detail + ": " + cause
	}
	if b.WasReady {
		cause += " (was ready)"
	}
	if b.FailOpen == readiness.Overridden {
		cause += " (open by an override)"
	} else if b.FailOpen != "" {
		cause += " (fails open)"
	}
	age := "-"
	if !b.Since.IsZero() {
		age = duration.HumanDuration(now.Sub(b.Since.Time))
	}
	return []string{b.Node, b.Agent, string(b.State), age, cause, cmp.Or(b.Pod, "-")}
}

// advice returns the next thing to do about a blocker.
func (b Blocker) advice() string {
	namespace, daemonSet, _ := strings.Cut(b.DaemonSet, "/")
	switch b.State {
	case readiness.Missing:
		return fmt.Sprintf("Install a DaemonSet that matches %s, or correct agent %s in the configuration.", b.DaemonSet, b.Agent)
	case readiness.Excluded:
		return fmt.Sprintf("Let %s run on these nodes, or send the pod to others.", cmp.Or(b.DaemonSet, "agent "+b.Agent))
	}
	if b.Cause == readiness.HandlerNotListed {
		return "See whether what installs that runtime has run there. The node lists: kubectl get -o jsonpath='{.status.runtimeHandlers[*].name}' node " + b.Node
	}
	if b.Detail != "" && b.Cause != readiness.DriverNotRegistered && b.Cause != readiness.StaleReady && b.Cause != readiness.Settling {
		return fmt.Sprintf("See what the node lacks of %s: kubectl describe node %s", b.Detail, b.Node)
	}
	switch b.Cause {
	case readiness.NotSelected:
		return fmt.Sprintf("See which label or toleration is missing: kubectl describe -n %s daemonset %s", namespace, daemonSet)
	case readiness.ExpressionNotTrue:
		return "Compare the expression with: kubectl get -o yaml node " + b.Node
	case readiness.NoRoom:
		return fmt.Sprintf("Make room for the agent's pod, or give DaemonSet %s a priority that preempts: kubectl describe node %s", b.DaemonSet, b.Node)
	case readiness.CrashLoopBackOff:
		return fmt.Sprintf("See why the agent crashes: kubectl logs -n %s %s --all-containers --previous", namespace, b.Pod)
	case readiness.NoPod:
		return fmt.Sprintf("See why the agent has no pod there: kubectl describe -n %s daemonset %s", namespace, daemonSet)
	case readiness.DriverNotRegistered:
		return "Read the logs of the driver's node-driver-registrar. What is registered: kubectl describe csinode " + b.Node
	case readiness.Settling:
		return "Wait: the agent reports Ready, and counts once minReady has passed."
	case readiness.StaleReady:
		return "Wait: the agent's Ready is from before the node restarted. It counts once it is renewed, or after 30 seconds."
	case readiness.ProbeFailing, readiness.Pending:
		switch describe := fmt.Sprintf("kubectl describe -n %s pod %s", namespace, b.Pod); {
		case b.WasReady:
			return "See why it is no longer ready: " + describe
		case b.State == readiness.Warming && b.neverReady:
			return "Wait: the agent is starting. If it takes too long: " + describe
		case b.State == readiness.Warming:
			return "If the agent is not ready soon, see why: " + describe
		}
	}
	if b.Pod == "" {
		return "See why the node is not up: kubectl describe node " + b.Node
	}
	return fmt.Sprintf("See what the agent lacks: kubectl describe -n %s pod %s", namespace, b.Pod)
}

// worstOf picks what an operator should look at first.
func worstOf(blockers []Blocker) Blocker {
	rank := func(b Blocker) int {
		switch {
		case b.State == readiness.Missing:
			return 0
		case b.nodeIsDead:
			return 5
		case b.Cause.IsFault() && b.Cause != readiness.ProbeFailing:
			return 1
		case b.State == readiness.Stuck:
			return 2
		case b.State == readiness.Warming:
			return 3
		}
		return 4
	}
	return slices.MinFunc(blockers, func(a, b Blocker) int { return cmp.Compare(rank(a), rank(b)) })
}

func (b Blocker) sentence() string {
	sentence := readiness.Verdict{Agent: b.Agent, State: b.State, Cause: b.Cause, DaemonSet: b.DaemonSet, Detail: b.Detail}.String()
	if b.WasReady {
		sentence += "; it was ready there, and has stopped being so"
	}
	return sentence
}
