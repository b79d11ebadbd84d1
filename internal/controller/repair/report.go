package repair

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-base/metrics"

	"github.com/daemongate/daemongate/internal/controller/feature"
)

var (
	victimsNow = feature.NewGauge("daemongate_controller_reboot_victims",
		"Pods that came back from a reboot ahead of an agent that they need, by why they are still there.", "agent", "decision")
	evictionsTotal = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "daemongate_controller_repair_evictions_total",
		Help: "Such pods that were evicted.",
	}, []string{"agent"})
)

// describe turns the decision on a victim into its event and metric.
func describe(v *victim, d decision) feature.Decision {
	out := feature.Decision{Object: v.pod, Topic: v.agent.Name, Outcome: d.label, EventType: corev1.EventTypeWarning, Reason: "MissedAgent"}
	consequence := "It stays because " + d.why
	if d == evicted {
		out.Reason, out.Counter = "EvictedForRepair", evictionsTotal.WithLabelValues(v.agent.Name)
		consequence = "It is evicted, so that its replacement waits for the agent"
	}
	out.Note = fmt.Sprintf("After a reboot of node %s, the pod started before agent %s was ready. %s", v.pod.Spec.NodeName, v.agent.Name, consequence)
	return out
}
