package readiness

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/config/presets"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
)

// Access says what a node offers a pod with these needs. A node that the
// Tracker does not know is closed. It allocates nothing for an open node.
func (t *Tracker) Access(node *corev1.Node, needed needs.Needs) Access {
	if needed.None() {
		return Open
	}
	t.mu.RLock()
	defer t.mu.RUnlock()
	n := t.judged(node)
	if n == nil {
		return Closed
	}
	access := n.gateFor(needed).access(needed.Agents.Without(t.policy.Guesses()))
	for v := range t.unindexed(n, needed) {
		access = min(access, v.access())
	}
	return access
}

// Blockers returns the verdicts that keep a node from being open, in start-up order.
func (t *Tracker) Blockers(node *corev1.Node, needed needs.Needs) []Verdict {
	t.mu.RLock()
	defer t.mu.RUnlock()
	n := t.judged(node)
	if n == nil {
		return t.Unknown(needed)
	}
	return t.blockers(n, needed)
}

func (t *Tracker) blockers(n *node, needed needs.Needs) []Verdict {
	var blockers []Verdict
	for agent := range n.gateFor(needed).closed.Intersect(needed.Agents).Without(t.policy.Guesses()).Each() {
		if a := n.agents[agent]; needed.Daemon && a.forDaemons != nil {
			blockers = append(blockers, *a.forDaemons)
		} else {
			blockers = append(blockers, a.verdict)
		}
	}
	for v := range t.unindexed(n, needed) {
		if v.State != Ready {
			blockers = append(blockers, v)
		}
	}
	return blockers
}

// Unknown returns the blockers of a node that the Tracker has not caught up with.
func (t *Tracker) Unknown(needed needs.Needs) []Verdict {
	names := t.policy.Names(needed.Agents)
	for _, ds := range needed.DaemonSets {
		names = append(names, ds.String())
	}
	var blockers []Verdict
	for _, name := range names {
		blockers = append(blockers, Verdict{Agent: name, State: Warming, Cause: NodeUnknown})
	}
	return blockers
}

// UnreadyAgents returns the agents that may be unready on some node. nodes is how many the caller knows of.
// If that is more than the Tracker has judged, it returns every installed agent.
func (t *Tracker) UnreadyAgents(nodes int) policy.Set {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if nodes > t.judgedCount {
		return t.installed()
	}
	return t.closed()
}

// ClosedTo returns the nodes that may be closed to a pod with these needs, including every node on which pods may be held.
// The caller must not change the set. It is nil if any node may be closed, as when the caller knows of more nodes than the Tracker.
func (t *Tracker) ClosedTo(needed needs.Needs, nodes int) sets.Set[string] {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if nodes > t.judgedCount || needed.BeyondAgents() {
		return nil
	}
	for agent := range needed.Agents.Each() {
		if t.excludedCount[agent] > 0 {
			return t.closedNodes.snapshot()
		}
	}
	return t.unreadyNodes.snapshot()
}

// Closed returns the agents that may be unready on some node.
func (t *Tracker) Closed() policy.Set {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.closed()
}

func (t *Tracker) closed() policy.Set {
	closed := t.onDemand()
	for agent, count := range t.closedCount {
		if count > 0 {
			closed.Add(agent)
		}
	}
	return closed
}

// onDemand returns the agents that may be unready on any node, since nobody knows which drivers and handlers pods will ask for.
func (t *Tracker) onDemand() policy.Set {
	if len(t.runtimeClasses) == 0 {
		return t.policy.AnyDriver()
	}
	return t.policy.OnDemand()
}

// Installed returns every agent but the optional ones that match no DaemonSet.
func (t *Tracker) Installed() policy.Set {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.installed()
}

func (t *Tracker) installed() policy.Set {
	var installed policy.Set
	for i := range t.policy.Agents {
		if t.isInstalled(i) {
			installed.Add(i)
		}
	}
	return installed
}

func (t *Tracker) isInstalled(agent int) bool {
	if t.policy.Inferred().Has(agent) {
		return !t.Inferences().ByAgent[agent].IsEmpty()
	}
	return !t.policy.Agents[agent].Optional || !t.unmatched(agent)
}

func (t *Tracker) unmatched(agent int) bool {
	return t.policy.Agents[agent].HasDaemonSets() && len(t.members[agent]) == 0
}

// Awaited returns the DaemonSet pods that should run on the node but are not bound yet: those
// of every agent, and of the needed DaemonSets. The caller must not change them.
func (t *Tracker) Awaited(node *corev1.Node, needed needs.Needs) []*corev1.Pod {
	t.mu.RLock()
	defer t.mu.RUnlock()
	n := t.judged(node)
	if n == nil {
		return nil
	}
	awaited := slices.Clip(n.awaited)
	individual := t.allGuessesOf(needed)
	for _, name := range needed.DaemonSets {
		individual = append(individual, t.daemonSets[name])
	}
	for _, ds := range individual {
		if ds != nil && ds.agents.IsEmpty() {
			if pod := n.awaitedPod(ds); pod != nil {
				awaited = append(awaited, pod)
			}
		}
	}
	return awaited
}

// Daemons returns the needed DaemonSets that have a pod on the node, or should have. Outside its nodeSelector an agent is not needed.
func (t *Tracker) Daemons(name string, needed needs.Needs) []needs.Daemon {
	t.mu.RLock()
	defer t.mu.RUnlock()
	n := t.nodes[name]
	if n == nil {
		return nil
	}
	var daemons []needs.Daemon
	add := func(agent *policy.Agent, ds *daemonSet) {
		found := needs.Daemon{Agent: agent, DaemonSet: ds.object}
		if d := n.daemons[ds.id]; d != nil {
			for _, pod := range d.pods {
				found.Pods = append(found.Pods, pod.object)
			}
		}
		if len(found.Pods) > 0 || (n.object != nil && n.shouldRun(ds)) {
			daemons = append(daemons, found)
		}
	}
	for agent := range needed.Agents.Each() {
		if !t.policy.Agents[agent].ExpectedOn(n.object) {
			continue
		}
		for _, ds := range t.members[agent] {
			add(&t.policy.Agents[agent], ds)
		}
		for ds := range t.guessesOf(agent, needed) {
			add(new(t.settingsOf(&t.policy.Agents[agent], ds)), ds)
		}
	}
	for _, name := range needed.DaemonSets {
		for _, ds := range t.named(name) {
			add(&policy.Agent{Name: ds.name}, ds)
		}
	}
	return daemons
}

// Verdicts returns the named node and the verdict on each agent, by index, or nil if the node has not been judged.
func (t *Tracker) Verdicts(name string) (*corev1.Node, []Verdict) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	n := t.nodes[name]
	if n == nil || n.agents == nil {
		return nil, nil
	}
	verdicts := make([]Verdict, len(n.agents))
	for i := range n.agents {
		verdicts[i] = n.agents[i].verdict
	}
	return n.object, verdicts
}

// Summary is one agent across the cluster.
type Summary struct {
	Agent string
	// Runs says that the agent runs on some node. If not, Nodes has no count for Ready.
	Runs bool
	// Installed is false for an optional agent that matches no DaemonSet, and for an inferred one whose DaemonSets are all in other agents.
	Installed  bool
	Missing    bool
	DaemonSets []string
	Nodes      map[State]int
}

// Summaries returns a Summary for each agent, by index, or nil before Start.
func (t *Tracker) Summaries() []Summary {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if !t.started {
		return nil
	}
	installed := t.installed()
	summaries := make([]Summary, len(t.policy.Agents))
	for i := range summaries {
		s := Summary{Agent: t.policy.Agents[i].Name, Installed: installed.Has(i), Nodes: map[State]int{}}
		s.Missing = s.Installed && t.unmatched(i)
		for _, ds := range slices.Concat(t.members[i], slices.Collect(t.guessesOf(i, needs.Needs{}))) {
			if ds.twin == nil {
				s.DaemonSets = append(s.DaemonSets, ds.name)
			}
		}
		s.Installed = s.Installed && (!t.policy.Guesses().Has(i) || len(s.DaemonSets) > 0)
		summaries[i] = s
	}
	for _, n := range t.nodes {
		for i := range n.agents {
			v := &n.agents[i].verdict
			summaries[i].Nodes[v.State]++
			summaries[i].Runs = summaries[i].Runs || v.Runs
		}
	}
	for _, s := range summaries {
		if !s.Runs {
			delete(s.Nodes, Ready)
		}
	}
	return summaries
}

func (t *Tracker) judged(object *corev1.Node) *node {
	if n := t.nodes[object.Name]; n != nil && n.agents != nil && n.object.UID == object.UID {
		return n
	}
	return nil
}

func (n *node) gateFor(needed needs.Needs) *gate {
	if needed.Daemon {
		return &n.daemonGate
	}
	return &n.gate
}

// ClosedBy returns the agents that are not ready on the node. That is all of them for a node that has not been judged.
func (t *Tracker) ClosedBy(node *corev1.Node) policy.Set {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if n := t.judged(node); n != nil {
		return n.gate.closed
	}
	return t.policy.All()
}

// DevicePlugins returns the agents that consist of device plugins.
func (t *Tracker) DevicePlugins() (agents policy.Set) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for agent, members := range t.members {
		if presets.IsDevicePlugin(t.policy.Agents[agent].Name) || (len(members) > 0 && !slices.ContainsFunc(members, func(ds *daemonSet) bool { return !ds.isDevicePlugin })) {
			agents.Add(agent)
		}
	}
	return agents
}

// RunsDevicePlugin reports whether any device plugin is meant to run on the node.
func (t *Tracker) RunsDevicePlugin(node *corev1.Node) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if n := t.judged(node); n != nil {
		for _, ds := range t.daemonSets {
			if ds.isDevicePlugin && n.shouldRun(ds) {
				return true
			}
		}
	}
	return false
}
