package readiness

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/deadline"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/policy"
)

// judge says whether an agent, made of the given DaemonSets, is ready on a
// node. Every unready agent that could yet start is Warming, with the Since
// that the objects suggest; age tells the stuck ones apart.
//
// forDaemons gives the verdict for DaemonSet pods, which need no Ready node.
func judge(agent *policy.Agent, sets []*daemonSet, n *nodeFacts, forDaemons bool, now time.Time) Verdict {
	created := n.object.CreationTimestamp.Time
	expected := agent.ExpectedOn(n.object)
	if agent.HasDaemonSets() && len(sets) == 0 {
		if agent.Optional || !expected {
			return Verdict{Agent: agent.Name, State: Ready, Since: created}
		}
		return Verdict{Agent: agent.Name, State: Missing, DaemonSet: agent.Wanted(), Since: now}
	}

	v := Verdict{State: Ready}
	if expected {
		v = judgeExpected(agent, sets, n)
	}
	v.Since = latest(v.Since, created)
	if cause := nodeCause(n.object); cause != "" && !forDaemons {
		v = blameNode(v, cause, n.object)
	}
	if v.State == Ready && v.Runs {
		v.Since = latest(v.Since, n.upSince)
		if now.Before(v.Since.Add(agent.MinReady)) {
			v.State, v.Cause = Warming, Settling
		}
	}
	v.Agent = agent.Name
	return v
}

// judgeExpected judges an agent on a node that its nodeSelector, if it has one, selects.
func judgeExpected(agent *policy.Agent, sets []*daemonSet, n *nodeFacts) Verdict {
	v := judgeDaemonSets(sets, n)
	v.Runs = v.Runs || len(sets) == 0
	absent, part := missingPart(agent, sets, n)
	switch {
	case agent.NodeSelector != nil && (!v.Runs || absent != nil):
		return Verdict{State: Warming, Cause: NotSelected, Runs: true, DaemonSet: cmp.Or(absent, sets[0]).name}
	case v.Runs && absent != nil:
		return Verdict{State: Excluded, DaemonSet: absent.name, Detail: part}
	case !v.Runs && (agent.AllNodes || (agent.CSIDriver != "" && n.drivers[agent.CSIDriver] == nil)):
		// With no driver and nothing that would bring one, the pod could never mount.
		return Verdict{State: Excluded}
	case v.Runs && v.State == Ready:
		return withSignals(v, agent, n)
	}
	return v
}

func blameNode(v Verdict, cause Cause, node *corev1.Node) Verdict {
	since := node.CreationTimestamp.Time
	if cause == NodeNotReady {
		since = latest(since, kube.NodeReadySince(node))
	}
	if v.State == Warming {
		since = deadline.Earliest(since, v.Since)
	}
	// A broken CNI keeps its node from turning Ready, so the agent's fault is the more useful cause.
	// That does not hold if Ready is Unknown: the kubelet is gone, and the pod's status is stale.
	if cause == NodeNotReady && v.Cause.IsFault() && kube.NodeReadyCondition(node).Status == corev1.ConditionFalse {
		v.Since = since
		return v
	}
	return Verdict{State: Warming, Cause: cause, Runs: v.Runs, Since: since, excludedOnceUp: v.State == Excluded}
}

// age applies stuckAfter, failOpenAfter and maxNodeAge to an agent that the
// scheduler has seen unready since seen. It returns when the answer next changes.
func age(v Verdict, agent *policy.Agent, node *corev1.Node, seen, now time.Time) (aged Verdict, next time.Time) {
	if v.State == Ready || v.State == Excluded {
		return v, next
	}
	passed := func(start time.Time, limit time.Duration) bool {
		if limit == 0 {
			return false
		}
		end := start.Add(limit)
		if now.Before(end) {
			next = deadline.Earliest(next, end)
			return false
		}
		return true
	}
	timedOut := passed(seen, agent.FailOpenAfter)
	switch {
	case v.excludedOnceUp:
	case v.WasReady && agent.AfterStartup == config.FailOpen:
		v.FailOpen = AfterStartup
	case passed(node.CreationTimestamp.Time, agent.MaxNodeAge):
		v.FailOpen = ByNodeAge
	case timedOut:
		v.FailOpen = AfterTimeout
	}
	// afterStartup is for a probe that can fail on a node which works. Such a node is not stuck.
	excused := v.FailOpen == AfterStartup && v.Cause == ProbeFailing
	if v.State == Warming && !excused && (timedOut || passed(v.Since, agent.StuckAfter)) {
		v.State = Stuck
	}
	return v, next
}

func latest(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
