package readiness

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
)

// Caches reads the informers' caches, which are ahead of the Tracker while its event handlers have a backlog.
type Caches interface {
	// Pod returns the newest version of a pod, and CSINode that of a node's CSINode. Either is nil once it is gone.
	Pod(*corev1.Pod) *corev1.Pod
	CSINode(name string) *storagev1.CSINode
}

// Judge returns Access and Blockers as of one instant, for a decision to bind. Give it the newest version of the node.
// A needed agent counts as warming while that node, or the caches, show a change that the Tracker has not yet seen.
func (t *Tracker) Judge(node *corev1.Node, needed needs.Needs, caches Caches) (Access, []Verdict) {
	if needed.None() {
		return Open, nil
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	n := t.caughtUp(node)
	if n == nil {
		blockers := t.Unknown(needed)
		return AccessOf(blockers), blockers
	}
	blockers := t.blockers(n, needed)
	open := needed.Agents.Without(n.gateFor(needed).closed).Without(t.policy.Guesses())
	unread := open.Intersect(t.unread(n, node))
	blockers = append(blockers, t.Unknown(needs.Needs{Agents: unread})...)
	failed := t.policy.Names(t.failedUnseen(n, open.Without(unread), caches))
	if slices.ContainsFunc(needed.Drivers, func(driver string) bool { return n.driverLeftUnseen(driver, caches) }) {
		failed = append(failed, t.policy.Names(t.policy.AnyDriver())...)
	}
	for _, name := range needed.DaemonSets {
		if slices.ContainsFunc(t.named(name), func(ds *daemonSet) bool { return n.daemons[ds.id].failedUnseen(caches) }) {
			failed = append(failed, name.String())
		}
	}
	for agent := range needed.Agents.Intersect(t.policy.Guesses()).Each() {
		for ds := range t.guessesOf(agent, needed) {
			if n.daemons[ds.id].failedUnseen(caches) {
				failed = append(failed, t.policy.Agents[agent].Name)
			}
		}
	}
	for _, agent := range failed {
		blockers = append(blockers, Verdict{Agent: agent, State: Warming, Cause: justFailed, Runs: true})
	}
	return AccessOf(blockers), blockers
}

// PossiblyUnreadyAgents returns the agents that Judge could find unready on the node, so the caller can ignore all others.
// Only the agents in lookUp are checked for a failure that the Tracker has not seen yet, since each check reads the caches.
func (t *Tracker) PossiblyUnreadyAgents(node *corev1.Node, lookUp policy.Set, caches Caches) policy.Set {
	t.mu.RLock()
	defer t.mu.RUnlock()
	n := t.caughtUp(node)
	if n == nil {
		return t.installed()
	}
	return n.gate.closed.Union(t.onDemand()).Union(t.unread(n, node)).Union(t.failedUnseen(n, lookUp, caches))
}

// unread returns the agents whose conditions or expression have not been evaluated on this version of the node.
func (t *Tracker) unread(n *node, node *corev1.Node) policy.Set {
	if n.object == node {
		return policy.Set{}
	}
	return t.policy.ReadingNodes()
}

// caughtUp returns the Tracker's entry for the node, or nil if its verdicts do not hold for this version.
// The scheduler can see a new label, or a taint's removal, before the Tracker does.
func (t *Tracker) caughtUp(node *corev1.Node) *node {
	if n := t.judged(node); n != nil && sameToAgents(n.object, node) {
		return n
	}
	return nil
}

func (t *Tracker) failedUnseen(n *node, among policy.Set, caches Caches) (failed policy.Set) {
	for agent := range among.Each() {
		hasFailed := func(ds *daemonSet) bool { return n.daemons[ds.id].failedUnseen(caches) }
		podFailed := slices.ContainsFunc(t.members[agent], hasFailed) || slices.ContainsFunc(t.guessed[agent], hasFailed) ||
			slices.ContainsFunc(t.policy.Agents[agent].PodSignals(), func(s *policy.PodSignal) bool { return n.signalPods[s].failedUnseen(caches) })
		if podFailed || (n.driverLeftUnseen(t.policy.Agents[agent].CSIDriver, caches) && t.isInstalled(agent)) {
			failed.Add(agent)
		}
	}
	return failed
}

func (d *daemon) failedUnseen(caches Caches) bool {
	// Usually the cache has the same pointer as the Tracker, and then the pod's status need not be read.
	changed := func(known daemonPod) bool { return caches.Pod(known.object) != known.object }
	stillReady := func(known daemonPod) bool {
		newest := caches.Pod(known.object)
		return newest != nil && kube.IsServing(newest)
	}
	return d.isReady() && slices.ContainsFunc(d.pods, changed) && !slices.ContainsFunc(d.pods, stillReady)
}

func (n *node) driverLeftUnseen(driver string, caches Caches) bool {
	if n.drivers[driver] == nil {
		return false
	}
	csiNode := caches.CSINode(n.name)
	return csiNode == nil || !slices.ContainsFunc(csiNode.Spec.Drivers, func(d storagev1.CSINodeDriver) bool { return d.Name == driver })
}
