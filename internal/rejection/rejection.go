// Package rejection marks daemongate's parts of a pod's scheduling message with codes, such as [daemongate:agent=cni].
// Programs read the codes, so the words around them can change.
package rejection

import "strings"

// Code is why daemongate keeps a pod off a node.
type Code string

// The codes, besides Agent.
const (
	// Annotation is a fault in the pod's own annotations.
	Annotation Code = "annotation"
	// KeptRoom is room that a node keeps for a DaemonSet's pod.
	KeptRoom Code = "room"
	// InLine is room that a warming node keeps for a pod that goes first.
	InLine Code = "line"
	// OtherScheduler is room or a device that goes to another scheduler's pod.
	OtherScheduler Code = "other-scheduler"
	// Preemption is a preemption that daemongate puts off or forbids.
	Preemption Code = "preemption"
	// Retry is a passing cause. The pod is about to be tried again.
	Retry Code = "retry"
	// WatchDown says that daemongate cannot see the cluster.
	WatchDown Code = "watch"
)

const prefix, agentPrefix = "[daemongate:", "agent="

// Agent returns the code of an agent that is not ready.
func Agent(name string) Code { return Code(agentPrefix + name) }

// Mark returns the text, followed by the code.
func (c Code) Mark(text string) string { return text + " " + prefix + string(c) + "]" }

// IsIn reports whether a message has the code.
func (c Code) IsIn(message string) bool { return strings.Contains(message, prefix+string(c)+"]") }

// BlamesAnAgent reports whether a message has the code of any agent.
func BlamesAnAgent(message string) bool { return strings.Contains(message, prefix+agentPrefix) }
