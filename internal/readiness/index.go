package readiness

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/deadline"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/room"
)

// node is a node's facts with the verdicts that were last made from them.
type node struct {
	nodeFacts
	name string

	// agents is nil until the Node has been judged.
	agents []agentOnNode
	// gate is for ordinary pods, and daemonGate for those of DaemonSets.
	gate, daemonGate gate
	// excluded are the agents that close the node because they do not run there.
	excluded policy.Set
	// starting are the agents that have not yet been ready on a new node.
	starting policy.Set
	// neverReady are the agents that have never been ready on the node. If the node is older than the Tracker, its objects are the evidence.
	neverReady policy.Set
	awaited    []*corev1.Pod
	room       room.Kept
	doubtEnds  time.Time
	// unindexedDue is when time alone may next change a verdict that is worked out on demand. See unindexed.go.
	unindexedDue time.Time
}

type agentOnNode struct {
	verdict Verdict
	// forDaemons is the verdict for DaemonSets' pods, which need no Ready node. It is nil while the node is up, and verdict then applies.
	forDaemons *Verdict
	// seenUnready is when the Tracker first saw the agent unready, whatever the objects' timestamps say. failOpenAfter counts from it.
	seenUnready time.Time
	next        time.Time
	// unready is for an inferred agent, and has a verdict for each of its DaemonSets that is not ready.
	unready map[types.NamespacedName]Verdict
}

// gate is a node's verdicts as sets, so that Filter is a few bit operations.
type gate struct{ closed, holdable, lastResort policy.Set }

func (g *gate) set(agent int, access Access) {
	bit := policy.Only(agent)
	g.closed, g.holdable, g.lastResort = g.closed.Union(bit), g.holdable.Without(bit), g.lastResort.Without(bit)
	switch access {
	case Open:
		g.closed = g.closed.Without(bit)
	case LastResort:
		g.lastResort = g.lastResort.Union(bit)
	case Holdable:
		g.holdable = g.holdable.Union(bit)
	}
}

func (g *gate) access(needed policy.Set) Access {
	blocking := g.closed.Intersect(needed)
	switch {
	case blocking.IsEmpty():
		return Open
	case blocking.Without(g.lastResort).IsEmpty():
		return LastResort
	case blocking.Without(g.lastResort.Union(g.holdable)).IsEmpty():
		return Holdable
	}
	return Closed
}

func (t *Tracker) node(name string) *node {
	n := t.nodes[name]
	if n == nil {
		n = &node{name: name, nodeFacts: nodeFacts{daemons: map[daemonSetID]*daemon{}}}
		t.nodes[name] = n
	}
	return n
}

func (t *Tracker) dropIfEmpty(n *node) {
	if n.object == nil && n.csiNode == nil && len(n.daemons)+len(n.signalPods) == 0 {
		delete(t.nodes, n.name)
	}
}

// forget drops all that was concluded about a Node that is gone.
func (t *Tracker) forget(n *node) {
	if n.agents != nil {
		t.judgedCount--
	}
	t.changes = append(t.changes, Change{Node: n.name, goneUnready: n.gate.closed})
	t.count(n, -1)
	n.deleteNode()
	*n = node{name: n.name, nodeFacts: n.nodeFacts}
	t.closedNodes.set(n.name, false)
	t.unreadyNodes.set(n.name, false)
	t.keepingRoom.set(n.name, false)
	t.deadlines.Set(n.name, time.Time{})
	t.roomDeadlines.Set(n.name, time.Time{})
}

func (t *Tracker) count(n *node, delta int) {
	for agent := range n.gate.closed.Each() {
		t.closedCount[agent] += delta
	}
	for agent := range n.excluded.Each() {
		t.excludedCount[agent] += delta
	}
}

// evaluate judges the given agents on one node again. Its cost does not depend
// on the size of the cluster. It returns the change that will be announced, if any.
func (t *Tracker) evaluate(n *node, agents policy.Set, m moment) *Change {
	if !t.started || n.object == nil {
		return nil
	}
	change := Change{Node: n.name, podOnly: m.podOnly}
	if n.agents == nil {
		t.judgedCount++
		n.agents = make([]agentOnNode, len(t.policy.Agents))
		agents, change.Improved = t.policy.All(), t.policy.All()
	}
	if due := deadline.Earliest(n.doubtEnds, n.unindexedDue); !due.IsZero() && !m.now.Before(due) {
		// A deadline has passed and reindex will replace it, so do Tick's work too: judge every agent, and announce that to all pods.
		agents, change.podOnly = t.policy.All(), false
	}
	n.doubtEnds = deadline.Earliest(n.advance(m), t.awaitMirrorPods(n, m.now))

	t.count(n, -1)
	for agent := range agents.Each() {
		bit := policy.Only(agent)
		before, daemonsBefore := n.gate.access(bit), n.daemonGate.access(bit)
		if t.policy.Guesses().Has(agent) {
			t.evaluateGuesses(n, agent, m, &change)
		} else {
			t.evaluateAgent(n, agent, m)
		}
		if n.gate.access(bit) > before || n.daemonGate.access(bit) > daemonsBefore {
			change.Improved = change.Improved.Union(bit)
		} else if n.gate.access(bit) < before || n.daemonGate.access(bit) < daemonsBefore {
			change.Worsened = change.Worsened.Union(bit)
		}
		if v := n.agents[agent].verdict; n.starting.Has(agent) && v.State == Ready {
			n.starting = n.starting.Without(bit)
			if v.Runs {
				change.Started = change.Started.Union(bit)
			}
		}
	}
	t.count(n, +1)
	t.reindex(n, m.now)
	if !change.Started.IsEmpty() {
		// A DaemonSet's pod may have been waiting for the agent that just started, so the time for which its room is kept begins again.
		t.keepRoomAtStart(n, m, anyDaemonSet)
	}
	t.changes = append(t.changes, change)
	return &t.changes[len(t.changes)-1]
}

func (t *Tracker) evaluateAgent(n *node, index int, m moment) {
	agent, before := &t.policy.Agents[index], n.agents[index]
	if t.policy.OnDemand().Has(index) {
		// Each driver or handler is judged when a pod asks for it.
		n.agents[index].verdict = Verdict{Agent: agent.Name, State: Ready}
		return
	}
	if m.atStart && n.looksFailedAfterStartup(t.members[index]) && withSignals(Verdict{State: Ready}, agent, &n.nodeFacts).State == Ready {
		n.cameUp.Add(index)
	}
	var after agentOnNode
	settle := func(forDaemons bool) Verdict {
		v := judge(agent, t.members[index], &n.nodeFacts, forDaemons, m.now)
		if v.State == Ready || v.State == Excluded {
			return v
		}
		v.WasReady = v.State == Warming && n.cameUp.Has(index) && !n.upSince.IsZero()
		if v.WasReady && agent.AfterStartup == config.Ignore {
			v.State = Ready
			return v
		}
		if v.Cause == Settling {
			after.next = deadline.Earliest(after.next, v.Since.Add(agent.MinReady))
		}
		// A missing agent gets all of stuckAfter once it is installed. seenUnready is not reset, so one that fails open goes on doing so.
		var since time.Time
		if was := before.verdict.State; was == Warming || was == Stuck || was == v.State {
			since = before.verdict.Since
		}
		v.Since = m.keep(since, true, v.Since)
		after.seenUnready = m.keep(before.seenUnready, true, time.Time{})
		if m.fromTimestamps {
			after.seenUnready = v.Since
		}
		var standsInAt time.Time
		v.FailOpen, standsInAt = standIn(v, agent, t.members[index], &n.nodeFacts, m.now)
		after.next = deadline.Earliest(after.next, standsInAt)
		v, next := age(v, agent, n.object, after.seenUnready, m.now)
		after.next = deadline.Earliest(after.next, next)
		return v
	}

	after.verdict = t.overridden(settle(false), n, nil, m.now)
	if v := after.verdict; v.State == Ready && v.Runs {
		n.neverReady.Remove(index)
		if !n.restsOnEarlierBoot(agent, t.members[index]) {
			n.cameUp.Add(index)
		}
	} else if m.atStart && n.looksNeverReady(v, t.members[index], m.now) {
		n.neverReady.Add(index)
	}
	after.verdict.NeverReady = after.verdict.State != Ready && n.neverReady.Has(index)
	n.excluded.Remove(index)
	if after.verdict.State == Excluded {
		n.excluded.Add(index)
	}
	n.gate.set(index, after.verdict.access())
	n.daemonGate.set(index, after.verdict.access())
	if n.upSince.IsZero() {
		after.forDaemons = new(t.overridden(settle(true), n, nil, m.now))
		n.daemonGate.set(index, after.forDaemons.access())
	}
	n.agents[index] = after
}

func (t *Tracker) reindex(n *node, now time.Time) {
	n.unindexedDue = t.nextForUnindexed(n, now)
	next := deadline.Earliest(n.doubtEnds, n.unindexedDue)
	for i := range n.agents {
		next = deadline.Earliest(next, n.agents[i].next)
	}
	t.deadlines.Set(n.name, next)
	t.closedNodes.set(n.name, !n.gate.closed.IsEmpty())
	t.unreadyNodes.set(n.name, n.gate.closed != n.excluded)

	// Readers keep the old slice, so it is never written to.
	n.awaited = nil
	for _, ds := range t.agentSets {
		if pod := n.awaitedPod(ds); pod != nil {
			n.awaited = append(n.awaited, pod)
		}
	}
}
