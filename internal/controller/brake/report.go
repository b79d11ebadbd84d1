package brake

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-base/metrics"

	"github.com/daemongate/daemongate/internal/controller/feature"
	"github.com/daemongate/daemongate/internal/controller/view"
	"github.com/daemongate/daemongate/internal/readiness"
)

const reportPeriod = time.Second

var (
	brakedNodes = metrics.NewGauge(&metrics.GaugeOpts{
		Name: "daemongate_controller_braked_nodes",
		Help: "Nodes that Karpenter may not mark initialized yet.",
	})
	keptNodes = metrics.NewGauge(&metrics.GaugeOpts{
		Name: "daemongate_controller_kept_nodes",
		Help: "Nodes that Karpenter may not begin to drain, because it could move their pods to a closed node.",
	})
	longestBrake = metrics.NewGauge(&metrics.GaugeOpts{
		Name: "daemongate_controller_longest_brake_seconds",
		Help: "The longest time for which an agent that now holds Karpenter back has been unready on its node.",
	})
)

// Feature returns the leader's part of the brake, which counts the nodes and gives an event to each that holds Karpenter back.
func (b *Brake) Feature() feature.Feature {
	return feature.Feature{Name: "brake", Period: reportPeriod, Look: b.look}
}

func (b *Brake) look(ctx context.Context) (decisions []feature.Decision) {
	var longest time.Duration
	report := func(node *corev1.Node, v readiness.Verdict, outcome, reason, note string) {
		if !v.Since.IsZero() {
			longest = max(longest, time.Since(v.Since))
		}
		decisions = append(decisions, feature.Decision{Object: node, Outcome: outcome, EventType: corev1.EventTypeNormal, Reason: reason, Note: fmt.Sprintf(note, v)})
	}
	rules := b.rules()
	for _, node := range b.cluster.Nodes(uninitialized) {
		if _, judged := b.cluster.Verdicts(node); !judged && time.Since(node.CreationTimestamp.Time) < 2*reportPeriod {
			continue
		}
		blockers := b.cluster.Demand(ctx).Blockers(node, view.Pool)
		if first := rules.firstBraking(node, blockers); first >= 0 {
			report(node, blockers[first], "Brake", "InitializationBraked", "Karpenter may not mark this node initialized while %s")
		}
	}
	brakedNodes.Set(float64(len(decisions)))
	drains := b.drains(ctx)
	for _, node := range drains.closed {
		report(node.Node, node.blockers[0], "KeepOthers", "DrainsBraked", "Karpenter may not drain pods that would fit this node while %s. A cordon of this node ends that")
	}
	keptNodes.Set(float64(len(drains.kept)))
	longestBrake.Set(longest.Seconds())
	return decisions
}
