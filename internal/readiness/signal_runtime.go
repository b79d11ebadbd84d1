package readiness

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// judgeHandler judges the handler of a pod's RuntimeClass, and says when the answer next changes by itself.
// A node that lists no handlers counts as ready, since its runtime may not report them.
func (t *Tracker) judgeHandler(n *node, handler string, now time.Time) (v Verdict, next time.Time) {
	agent, listed := &t.policy.Agents[t.policy.Runtime().First()], n.object.Status.RuntimeHandlers
	if len(listed) == 0 || !agent.ExpectedOn(n.object) || slices.ContainsFunc(listed, func(h corev1.NodeRuntimeHandler) bool { return h.Name == handler }) {
		return Verdict{Agent: agent.Name, State: Ready}, next
	}
	v = Verdict{Agent: agent.Name, State: Warming, Cause: HandlerNotListed, Runs: true, Detail: handler, Since: upSince(n.object)}
	v, next = age(v, agent, n.object, latest(v.Since, t.watchingSince), now)
	return t.overridden(v, n, nil, now), next
}

func sameHandlers(a, b *corev1.Node) bool {
	return slices.EqualFunc(a.Status.RuntimeHandlers, b.Status.RuntimeHandlers, func(x, y corev1.NodeRuntimeHandler) bool { return x.Name == y.Name })
}

// Handlers returns the handlers of all RuntimeClasses, sorted.
func (t *Tracker) Handlers() []string {
	t.mu.RLock()
	defer t.mu.RUnlock()
	handlers := sets.New[string]()
	for _, class := range t.runtimeClasses {
		handlers.Insert(class.Handler)
	}
	return sets.List(handlers)
}
