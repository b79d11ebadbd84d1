package placeholder

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/daemongate/daemongate/internal/controller/feature"
	"github.com/daemongate/daemongate/internal/install/placeholders"
	"github.com/daemongate/daemongate/internal/kube"
)

var (
	decidedNodes = feature.NewGauge("daemongate_controller_placeholder_nodes",
		"Closed nodes, by what Cluster Autoscaler is shown of each: Full, Partial, Lifted, Waiting, Halted or Error.", "decision")
	haltedGroups = feature.NewGauge("daemongate_controller_placeholders_halted",
		"1 while a node group has stuck nodes that are not replaced, because its new nodes are stuck too.", "nodegroup")
)

// report serves the metrics, publishes the decisions for kubectl daemongate, and returns their events.
func (k *keeper) report(ctx context.Context, plans []plan) (decisions []feature.Decision) {
	counts, halted, byNode := map[feature.Labels]float64{}, map[feature.Labels]float64{}, map[string]string{}
	for _, p := range plans {
		detail := ""
		if p.err != nil {
			p.decision, detail = placeholders.Error, ": "+p.err.Error()
		}
		d := feature.Decision{
			Object: p.Node, Outcome: string(p.decision), EventType: corev1.EventTypeNormal, Reason: "Placeholder" + string(p.decision),
			Note: fmt.Sprintf("While %s, %s%s", p.blockers[0], p.decision.Explain(), detail),
		}
		if p.isStuck() || p.err != nil {
			d.EventType = corev1.EventTypeWarning
		}
		if p.decision == placeholders.Halted {
			halted[feature.Labels{kube.PoolOf(p.Node)}] = 1
		}
		counts[feature.Labels{d.Outcome}]++
		decisions, byNode[p.Name] = append(decisions, d), d.Outcome
	}
	decidedNodes.Serve(counts)
	haltedGroups.Serve(halted)
	if k.published == nil || !maps.Equal(byNode, k.published) {
		k.published = byNode
		if err := k.publish(ctx); err != nil {
			klog.ErrorS(err, "Could not publish the decisions on placeholders")
			k.published = nil
		}
	}
	return decisions
}

func (k *keeper) publish(ctx context.Context) error {
	data, err := json.Marshal(k.published)
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `[{"op": "add", "path": "/data", "value": %s}]`, data)
	_, err = k.client.CoreV1().ConfigMaps(placeholders.Namespace).Patch(ctx, placeholders.Namespace, types.JSONPatchType, patch, metav1.PatchOptions{})
	return err
}
