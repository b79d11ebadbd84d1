package agentreadiness

import (
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/daemongate/daemongate/pkg/needs"
	"github.com/daemongate/daemongate/pkg/readiness"
)

const stateKey fwk.StateKey = Name

// token lets a pod's next cycle, and only that one, use a node that is not ready.
type token uint8

const (
	noToken token = iota
	// secondPass does so after making sure that no better node fits.
	secondPass
	// The next is the same, for when that better node slipped away.
	_
	// finalPass looks for none: what refused it twice, such as an extender, is out of our sight.
	finalPass
)

// pass is what all clones of one cycle's state share.
type pass struct {
	started time.Time
	needs   needs.Needs
	token   token
	// floor is the worst access that this pod can ever use.
	floor readiness.Access

	// original and nodes let Filter look at other nodes than the one that it was asked about.
	original fwk.CycleState
	nodes    []fwk.NodeInfo

	// ahead says that the cycle has nodes that the tracker has not seen, so its message will not last.
	ahead bool
	// narrowed says that nodes, and the cycle, are limited to those worth a second look.
	narrowed bool
	// twin is the failure of an identical pod, if this pass repeats it instead of filtering.
	twin *failure
	// suspects are all the nodes that could fail Filter when the cycle began, or nil if any could.
	// Permit catches one that closes meanwhile; nothing would undo an eviction.
	suspects sets.Set[string]

	findBest sync.Once
	// best is the best access among the nodes that fit; Closed until it is asked for.
	best readiness.Access

	// blocked says that Filter rejected a node, and usable that a token would have admitted one.
	blocked, usable atomic.Bool

	// lastResort says that Permit let the pod through to a node that fails open.
	lastResort bool
	// unready and fault are what PreBind found and let pass.
	unready []readiness.Verdict
	fault   error
}

type purpose uint8

const (
	placing purpose = iota
	// evicting is preemption's dry run.
	evicting
	// probing asks the other plugins alone.
	probing
)

type cycleState struct {
	*pass
	purpose purpose
}

func (s *cycleState) Clone() fwk.StateData { return new(*s) }

// readState returns nil where PreFilter has not run.
func readState(state fwk.CycleState) *cycleState {
	data, _ := state.Read(stateKey)
	s, _ := data.(*cycleState)
	return s
}
