package plugin

import (
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/room"
	"github.com/daemongate/daemongate/internal/scheduler/waiting"
)

const (
	cycleKey   fwk.StateKey = Name
	bindingKey fwk.StateKey = Name + "/binding"
)

// cycle does not change after PreFilter, but for its findings.
type cycle struct {
	waiting.Plan
	nodes []fwk.NodeInfo
	ports fwk.HostPortInfo
	// unreadyNodes were closed for some agent when the cycle began, and nil means that any may be.
	// Permit catches a node that closes meanwhile.
	unreadyNodes sets.Set[string]
	// keepingRoom kept room for DaemonSets then.
	keepingRoom sets.Set[string]
	demand      func() room.Demand
	// These name a node that fits, if there is one. They run all filters, once, and only if they are asked.
	// A nodeBehindHolds is open to the pod, and Filter rejected it for holds that give way to the pod, or just before it opened.
	readyNode, nodeBehindHolds, warmingNode func() string

	found struct {
		// roomToHold and lastResort are about nodes that Filter rejected and another attempt would take.
		roomToHold, lastResort atomic.Bool
		// deferred says that preemption had victims, and Filter spared them for preemptAfter.
		deferred atomic.Bool
		// keptRoom says that Filter rejected a node for the room that it keeps.
		keptRoom atomic.Bool
		// lacksOnlyKeptRoom says that such a node would otherwise take the pod now.
		lacksOnlyKeptRoom atomic.Bool
		// preemptedHolds is the node whose holds were ended, so that the next cycle can preempt there.
		preemptedHolds atomic.Pointer[string]
	}
}

// purpose is why Filter is being run.
type purpose uint8

const (
	placing purpose = iota
	// evicting is preemption's dry run.
	evicting
	// probing asks whether the pod would fit if its agents were ready.
	probing
)

type cycleState struct {
	*cycle
	purpose purpose
	// neededVictims are the victims that are a part of an agent which the pod needs.
	neededVictims []*corev1.Pod
	// heldVictims are the victims that are not bound, but held.
	heldVictims []*corev1.Pod
}

func (s *cycleState) Clone() fwk.StateData { return new(*s) }

// bindingState takes the cycleState's place from Permit on. A hold would keep that one's nodes in memory.
type bindingState struct {
	minAccess readiness.Access
	// node is as the filters saw it.
	node *corev1.Node
	// endGuard ends the checks of a repeated binding, which PreBind begins.
	endGuard func()
	// These are what PreBind found and let pass.
	failedOpen, audited []readiness.Verdict
	fault               error
}

func (s *bindingState) Clone() fwk.StateData { return new(*s) }

// read returns nil where the step that writes the key has not run: PreFilter, or Permit.
func read[T fwk.StateData](state fwk.CycleState, key fwk.StateKey) T {
	data, _ := state.Read(key)
	typed, _ := data.(T)
	return typed
}
