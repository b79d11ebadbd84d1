package plugin

import (
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/room"
	"github.com/daemongate/daemongate/internal/scheduler/neighbours"
	"github.com/daemongate/daemongate/internal/scheduler/waiting"
)

const (
	cycleKey   fwk.StateKey = Name
	bindingKey fwk.StateKey = Name + "/binding"
)

// cycle is the state of one scheduling cycle. After PreFilter, only found changes.
type cycle struct {
	waiting.Plan
	needs needs.Needs
	fault error
	nodes []fwk.NodeInfo
	ports fwk.HostPortInfo
	// promised is the room that other schedulers have promised to their pods.
	promised neighbours.Promises
	// unconcerned says that no agent, waiting pod or kept room can matter to the cycle.
	unconcerned bool
	// takers are other schedulers' workloads that have taken room which this pod preempted for.
	takers neighbours.Takers
	// resize says that the cycle is for a running pod that wants to grow, and may preempt for that.
	resize bool
	// skipped says that PreFilter has rejected the pod, so that no node was judged.
	skipped bool
	// countsHolds says that the pod's affinity or spread counts pods that are only held.
	countsHolds bool
	// unreadyNodes were closed for some agent when the cycle began, and nil means that any may be.
	// Permit catches a node that closes meanwhile.
	unreadyNodes sets.Set[string]
	// keepingRoom are the nodes that reserved room for DaemonSets when the cycle began.
	keepingRoom sets.Set[string]

	// These are computed at most once, on first use. The three that return a node are methods of probe.
	demand                                  func() room.Demand
	keepers                                 func() waiting.Keepers
	readyNode, nodeBehindHolds, warmingNode func() string

	found struct {
		// roomToHold and failsOpen are about nodes that Filter rejected and another cycle would take.
		roomToHold, failsOpen atomic.Bool
		// deferred says that preemption had victims, and Filter spared them for preemptAfter.
		deferred atomic.Bool
		// heldInTheWay says that Filter prevented preemption because held pods must leave first.
		heldInTheWay atomic.Bool
		// keptRoom and inLine say that Filter rejected a node for room that it keeps: for a DaemonSet, or for a pod that goes first.
		keptRoom, inLine atomic.Bool
		// yields says that Filter rejected a node for the sake of another scheduler's pod.
		yields atomic.Bool
		// lacksOnlyKeptRoom says that a node with kept room would otherwise take the pod now.
		lacksOnlyKeptRoom atomic.Bool
	}
}

func (c *cycle) mayBeUnready(node string) bool {
	return !c.unconcerned && (c.unreadyNodes == nil || c.unreadyNodes.Has(node))
}

// takes reports whether the cycle may use a node that is not open. A ready node that fits always comes first.
func (c *cycle) takes(access readiness.Access) bool { return c.Lowest == access && c.readyNode() == "" }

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
	// heldVictim says that a victim is not bound, but held.
	heldVictim bool
	// returningVictim says that a victim belongs to one of the takers, which would create a replacement for it.
	returningVictim bool
}

func (s *cycleState) Clone() fwk.StateData { return new(*s) }

// bindingState replaces cycleState from Permit on. Otherwise a long hold would keep the cycle's nodes in memory.
type bindingState struct {
	minAccess readiness.Access
	// node is as the filters saw it.
	node *corev1.Node
	// seen are the pods that the filters saw on the node.
	seen neighbours.Seen
	// placement is the pod's own, and counted are those that its affinity or spread counts.
	placement *placement
	counted   []*placement
	// endGuard ends the checks of a repeated binding, which PreBind begins.
	endGuard func()
	// These are the blockers and the annotation error that PreBind let pass. PostBind reports them.
	failedOpen, audited []readiness.Verdict
	fault               error
}

func (s *bindingState) Clone() fwk.StateData { return new(*s) }

// read returns the state under key, or nil if the step that writes it, PreFilter or Permit, has not run.
func read[T fwk.StateData](state fwk.CycleState, key fwk.StateKey) T {
	data, _ := state.Read(key)
	typed, _ := data.(T)
	return typed
}
