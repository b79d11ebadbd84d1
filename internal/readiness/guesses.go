package readiness

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/deadline"
	"github.com/daemongate/daemongate/internal/infer"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/starttime"
)

// A pod needs only some of an inferred agent's DaemonSets. So each of them has a verdict of its own on a node,
// which is stored while it is not ready. The agent's bit in the node's gate only says that there is such a verdict.

// evaluateGuesses judges an inferred agent's DaemonSets on one node, and notes in change if the Access of any got better or worse.
func (t *Tracker) evaluateGuesses(n *node, index int, m moment, change *Change) {
	agent, before := &t.policy.Agents[index], n.agents[index].unready
	after := agentOnNode{verdict: Verdict{Agent: agent.Name, State: Ready}}
	for _, ds := range t.guessed[index] {
		v, next := t.judgeGuess(n, agent, ds, before[ds.key()], m)
		after.next = deadline.Earliest(after.next, next)
		if v.State != Ready {
			if after.unready == nil {
				after.unready = map[types.NamespacedName]Verdict{}
			}
			after.unready[ds.key()] = v
		}
		if worst := &after.verdict; ds.isOnlyGuessed() && v.Runs && (!worst.Runs || v.access() < worst.access()) {
			*worst = v
		}
	}
	accessTo := func(verdicts map[types.NamespacedName]Verdict, name types.NamespacedName) Access {
		if v, isUnready := verdicts[name]; isUnready {
			return v.access()
		}
		return Open
	}
	for _, verdicts := range []map[types.NamespacedName]Verdict{before, after.unready} {
		for name := range verdicts {
			if was, is := accessTo(before, name), accessTo(after.unready, name); is > was {
				change.Improved.Add(index)
			} else if is < was {
				change.Worsened.Add(index)
			}
		}
	}
	access := Open
	if len(after.unready) > 0 {
		access = Holdable
	}
	n.gate.set(index, access)
	n.daemonGate.set(index, access)
	n.agents[index] = after
}

// isOnlyGuessed reports whether the DaemonSet is trusted and in no preset or listed agent.
// Only such DaemonSets count towards the overall verdict on an inferred agent.
func (ds *daemonSet) isOnlyGuessed() bool {
	return ds.agents.IsEmpty() && ds.standing == policy.Trusted
}

// judgeGuess judges one DaemonSet, whatever the state of its node, and says when the answer next changes by itself.
func (t *Tracker) judgeGuess(n *node, inferred *policy.Agent, ds *daemonSet, before Verdict, m moment) (v Verdict, next time.Time) {
	if !inferred.ExpectedOn(n.object) || !n.shouldRun(ds) {
		return Verdict{State: Ready}, next
	}
	agent := t.settingsOf(inferred, ds)
	v = judge(&agent, []*daemonSet{ds}, &n.nodeFacts, true, m.now)
	hasServed := n.noteServed(ds, m)
	v.WasReady = v.State != Ready && hasServed == sinceBoot && !n.upSince.IsZero()
	if inferred.Rule == infer.DevicePlugin && hasServed == never {
		// Until a device plugin has been Ready the node lacks its resource, which keeps pods off anyway.
		// A plugin that never turns Ready may be meant for other hardware.
		return Verdict{State: Ready}, next
	}
	if v.State != Warming || (v.WasReady && agent.AfterStartup == config.Ignore) {
		return Verdict{Agent: agent.Name, State: Ready, Runs: v.Runs, Since: v.Since}, next
	}
	if v.DaemonSet = ds.name; v.Cause == Settling {
		next = v.Since.Add(agent.MinReady)
	}
	// Unlike other agents, a guess counts failOpenAfter from the objects' timestamps, so that a restart of the scheduler
	// does not restart the wait. The wait does restart when the node turns Ready.
	v.Since = latest(m.keep(before.Since, true, v.Since), n.upSince)
	v, ages := age(v, &agent, n.object, v.Since, m.now)
	return t.overridden(v, n, ds, m.now), deadline.Earliest(next, ages)
}

// settingsOf returns the settings by which an inferred DaemonSet is judged: those of the preset or listed agent that it is in,
// or else the inferred agent's. Either way the result has the inferred agent's name, and fails open.
func (t *Tracker) settingsOf(inferred *policy.Agent, ds *daemonSet) policy.Agent {
	if ds.agents.IsEmpty() {
		return *inferred
	}
	agent := t.policy.Agents[ds.agents.First()]
	// The pod uses this one DaemonSet, and not the agent's CSI driver.
	agent.Name, agent.AllNodes, agent.CSIDriver, agent.MinReady = inferred.Name, false, "", max(agent.MinReady, inferred.MinReady)
	agent.FailOpenAfter = cmp.Or(agent.FailOpenAfter, agent.StuckAfter)
	return agent
}

// served is when a DaemonSet was last ready on a node.
type served uint8

const (
	never served = iota
	beforeBoot
	sinceBoot
)

func (n *nodeFacts) noteServed(ds *daemonSet, m moment) served {
	d, boot := n.daemons[ds.id], n.object.Status.NodeInfo.BootID
	if d.isReady() || (m.atStart && d != nil && slices.ContainsFunc(d.pods, func(p daemonPod) bool { return starttime.MayHaveBeenReady(p.object) })) {
		if n.servedIn == nil {
			n.servedIn = map[types.NamespacedName]string{}
		}
		n.servedIn[ds.key()] = boot
	}
	switch last, has := n.servedIn[ds.key()]; {
	case !has:
		return never
	case last != boot:
		return beforeBoot
	}
	return sinceBoot
}

// guessesOf yields the DaemonSets of one inferred agent that a pod needs.
func (t *Tracker) guessesOf(agent int, needed needs.Needs) iter.Seq[*daemonSet] {
	return func(yield func(*daemonSet) bool) {
		needsAll := true
		for _, guess := range needed.Guesses {
			if guess.Agent != agent {
				continue
			}
			needsAll = false
			if ds := t.daemonSets[guess.DaemonSet]; ds != nil && !yield(ds) {
				return
			}
		}
		for _, ds := range t.guessed[agent] {
			if !needsAll || (ds.isOnlyGuessed() && !yield(ds)) {
				return
			}
		}
	}
}

// allGuessesOf returns the DaemonSets of all inferred agents that a pod needs.
func (t *Tracker) allGuessesOf(needed needs.Needs) (all []*daemonSet) {
	for agent := range needed.Agents.Intersect(t.policy.Guesses()).Each() {
		all = slices.AppendSeq(all, t.guessesOf(agent, needed))
	}
	return all
}
