package replace

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-base/metrics"

	"github.com/daemongate/daemongate/internal/controller/feature"
	"github.com/daemongate/daemongate/internal/stuck"
)

var (
	decisionsTotal = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "daemongate_controller_stuck_node_decisions_total",
		Help: "Decisions on stuck nodes: Replaced, WouldReplace, or why one stays. Each counts once, until it changes.",
	}, []string{"decision"})
	haltedPools = feature.NewGauge("daemongate_controller_replacing_halted",
		"1 while a NodePool has a stuck node that stays because replacing has not helped.", "nodepool")
)

// describe turns the decision on a stuck node into its event and metric. kept is nil if the node is replaced.
func describe(n node, kept *stuck.Obstacle, dryRun bool) feature.Decision {
	d, verdict := feature.Decision{Object: n.Node, EventType: corev1.EventTypeWarning}, stuck.Agents(n.verdicts)[0]
	switch {
	case kept != nil:
		d.Outcome, d.Reason = kept.Reason, "StuckNodeKept"
		d.Note = fmt.Sprintf("Although %s, the node stays because %s", verdict, kept.Detail)
	case dryRun:
		d.Outcome, d.Reason = "WouldReplace", "WouldReplaceStuckNode"
		d.Note = fmt.Sprintf("Its NodeClaim would be deleted but for the dry run: %s, and has never been ready", verdict)
	default:
		d.Outcome, d.Reason, d.Final = "Replaced", "ReplacingStuckNode", true
		d.Note = fmt.Sprintf("Deleted its NodeClaim: %s, and has never been ready", verdict)
	}
	d.Counter = decisionsTotal.WithLabelValues(d.Outcome)
	return d
}
