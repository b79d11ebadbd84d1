package readiness

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/internal/policy"
)

func (n *nodeFacts) readConditions(when *policy.Signals) {
	for _, wanted := range when.Conditions {
		var found corev1.NodeCondition
		if i := slices.IndexFunc(n.object.Status.Conditions, func(c corev1.NodeCondition) bool { return c.Type == wanted.Type }); i >= 0 {
			found = n.object.Status.Conditions[i]
		}
		readingOf(&n.conditions, wanted).renew(found.Status == wanted.Status, found.LastTransitionTime.Time, found.LastHeartbeatTime.Time)
	}
}

func conditionSignal(agent *policy.Agent, n *nodeFacts) Verdict {
	all := Verdict{State: Ready}
	if agent.ReadyWhen == nil {
		return all
	}
	for _, wanted := range agent.ReadyWhen.Conditions {
		v := n.conditions[wanted].verdict(ConditionNotMet, string(wanted.Type)+"="+string(wanted.Status))
		if v.State != Ready {
			return v
		}
		all.Since = latest(all.Since, v.Since)
	}
	return all
}
