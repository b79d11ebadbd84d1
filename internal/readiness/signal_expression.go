package readiness

import (
	"time"

	"github.com/daemongate/daemongate/internal/policy"
)

// readExpression evaluates readyWhen.expression, and stores the result.
// An error, usually a label that the node lacks so far, counts as false.
func (n *nodeFacts) readExpression(when *policy.Signals, in *policy.Variables) {
	if when.Expression != nil {
		holds, err := when.Expression.Matches(in)
		readingOf(&n.expressions, when.Expression).renew(holds && err == nil, time.Time{}, time.Time{})
	}
}

func expressionSignal(agent *policy.Agent, n *nodeFacts) Verdict {
	if agent.ReadyWhen == nil || agent.ReadyWhen.Expression == nil {
		return Verdict{State: Ready}
	}
	return n.expressions[agent.ReadyWhen.Expression].verdict(ExpressionNotTrue, "")
}
