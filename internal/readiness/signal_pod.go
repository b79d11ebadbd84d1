package readiness

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/internal/policy"
)

// setSignalPod follows the pods that readyWhen.pods select. old is nil for a new pod, and pod for a deleted one.
func (t *Tracker) setSignalPod(old, pod *corev1.Pod) {
	if old != nil && pod != nil && old.UID != pod.UID {
		// A relist shows a pod that was made again as an update.
		t.setSignalPod(old, nil)
		old = nil
	}
	var agents policy.Set
	var bound *corev1.Pod
	for _, version := range []*corev1.Pod{old, pod} {
		if version != nil && version.Spec.NodeName != "" {
			agents, bound = agents.Union(t.policy.SignalledBy(version)), version
		}
	}
	if agents.IsEmpty() {
		return
	}
	t.update(func(m moment) {
		n := t.node(bound.Spec.NodeName)
		for agent := range agents.Each() {
			for _, selector := range t.policy.Agents[agent].PodSignals() {
				if pod != nil && selector.Matches(pod) {
					setPod(&n.signalPods, selector, pod)
				} else {
					deletePod(n.signalPods, selector, bound.UID)
				}
			}
		}
		t.evaluate(n, agents.Union(t.policy.Guesses()), m)
		t.dropIfEmpty(n)
	})
}

func podSignal(agent *policy.Agent, n *nodeFacts) Verdict {
	all := Verdict{State: Ready}
	for _, selector := range agent.PodSignals() {
		d := n.signalPods[selector]
		switch {
		case d == nil:
			return Verdict{State: Warming, Cause: NoPod, Detail: selector.String()}
		case !d.isReady():
			pod := d.newest()
			return Verdict{State: Warming, Cause: podCause(pod), Detail: selector.String(), Since: unreadySince(pod)}
		}
		all.Since = latest(all.Since, d.readySince)
	}
	return all
}
