package readiness

import (
	"time"

	"github.com/daemongate/daemongate/internal/policy"
)

// A signal is one kind of evidence that an agent is ready, besides its DaemonSets. It returns Ready, with
// the time since when it has held, or else Warming with a cause. An agent that does not use it is Ready.
type signal func(agent *policy.Agent, n *nodeFacts) Verdict

// signals are asked in this order, once the agent's DaemonSets are ready. Each has a file of its own.
var signals = []signal{csiNodeSignal, podSignal, labelsSignal, conditionSignal, expressionSignal}

// withSignals applies the agent's other signals to v, the verdict on its ready DaemonSets. It stops at the first that is not ready.
func withSignals(v Verdict, agent *policy.Agent, n *nodeFacts) Verdict {
	for _, ask := range signals {
		answer := ask(agent, n)
		v.Since = latest(v.Since, answer.Since)
		if answer.State != Ready {
			v.State, v.Cause, v.Detail = answer.State, answer.Cause, answer.Detail
			break
		}
	}
	return v
}

// reading is the stored result of one check on a node: a CSI driver, a condition or an expression.
// It is taken when the object changes, so that judging only looks it up.
type reading struct {
	holds bool
	// stale is set while the value dates from before the node's restart, and doubted for the first doubtPeriod of that.
	stale, doubted bool
	// changed and reported are the source's own timestamps, where it has any.
	changed, reported time.Time
	// since is on the scheduler's clock, and zero while the value does not hold or is doubted.
	since time.Time
}

// renew stores a new value. If that is false, or has new timestamps, the reading is no longer stale or doubted.
func (r *reading) renew(holds bool, changed, reported time.Time) {
	if !holds || !changed.Equal(r.changed) {
		r.since, r.stale = time.Time{}, false
	}
	r.stale = r.stale && reported.Equal(r.reported)
	r.doubted = r.doubted && r.stale
	r.holds, r.changed, r.reported = holds, changed, reported
}

func (r *reading) doubt() { r.stale, r.doubted, r.since = r.holds, r.holds, time.Time{} }

func (r *reading) isStale() bool { return r != nil && r.stale }

// advance brings the reading up to the given moment, and reports whether it is still doubted.
func (r *reading) advance(n *nodeFacts, m moment) bool {
	r.doubted = r.doubted && m.now.Before(n.doubtUntil)
	r.since = m.keep(r.since, r.holds && !r.doubted, latest(r.changed, n.object.CreationTimestamp.Time))
	return r.doubted
}

func (r *reading) verdict(cause Cause, detail string) Verdict {
	switch {
	case r == nil:
		return Verdict{State: Warming, Cause: cause, Detail: detail}
	case r.doubted:
		return Verdict{State: Warming, Cause: StaleReady, Detail: detail}
	case !r.holds:
		return Verdict{State: Warming, Cause: cause, Detail: detail, Since: r.changed}
	}
	return Verdict{State: Ready, Since: r.since}
}

// readingOf returns the key's reading, adding an empty one if there is none.
func readingOf[K comparable](readings *map[K]*reading, key K) *reading {
	if *readings == nil {
		*readings = map[K]*reading{}
	}
	if (*readings)[key] == nil {
		(*readings)[key] = &reading{}
	}
	return (*readings)[key]
}
