package readiness

import (
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/daemongate/daemongate/internal/policy"
)

func labelsSignal(agent *policy.Agent, n *nodeFacts) Verdict {
	matches := func(selector labels.Selector) bool { return selector.Matches(labels.Set(n.object.Labels)) }
	if agent.ReadyWhen == nil || len(agent.ReadyWhen.Labels) == 0 || slices.ContainsFunc(agent.ReadyWhen.Labels, matches) {
		return Verdict{State: Ready}
	}
	return Verdict{State: Warming, Cause: LabelsNotMet, Detail: agent.ReadyWhen.Labels[0].String()}
}
