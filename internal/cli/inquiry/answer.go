package inquiry

import (
	"fmt"
	"slices"
	"strings"

	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/daemongate/daemongate/internal/cli/session"
	"github.com/daemongate/daemongate/internal/cli/workloads"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/rejection"
	"github.com/daemongate/daemongate/internal/survey"
	"github.com/daemongate/daemongate/internal/taints"
)

// Reason is an Answer in one word.
type Reason string

// The values are those in the JSON.
const (
	Bound          Reason = "Bound"
	OtherScheduler Reason = "OtherScheduler"
	NotAgents      Reason = "NotAgents"
	BoundUnready   Reason = "BoundAgentUnready"
	SchedulerDown  Reason = "SchedulerDown"
	BadAnnotation  Reason = "BadAnnotation"
	WaitsForAgent  Reason = "WaitsForAgent"
	RoomIsKept     Reason = "RoomIsKept"
	StartupTaint   Reason = "StartupTaint"
	StartedEarly   Reason = "StartedEarly"
)

// IsFinding reports whether the reason concerns agents or daemongate.
func (r Reason) IsFinding() bool { return r != Bound && r != OtherScheduler && r != NotAgents }

// Answer says why a pod waits, or that it does not. Summary completes a sentence that begins with "The pod".
type Answer struct {
	Reason  Reason `json:"reason"`
	Summary string `json:"summary"`
	Next    string `json:"next,omitempty"`
}

// Answer says why the pod waits. It needs a finished survey.
func (q *Inquiry) Answer() Answer {
	q.lookAtNodes()
	if q.Pod.Spec.NodeName != "" {
		return q.answerForBound()
	}
	seeScheduler := "See why: kubectl get -n " + q.systemNamespace + " deployments,pods"
	switch state := q.cluster.Leader.State; {
	case !q.gated:
		summary := fmt.Sprintf("names the scheduler %s, so daemongate neither holds nor protects it", q.Pod.Spec.SchedulerName)
		if len(q.StartupTaints) > 0 {
			summary += "; " + q.taintSentence()
		}
		return Answer{OtherScheduler, summary, "To gate it, set schedulerName: daemongate in its workload. For why it waits: " + q.describe()}
	case len(q.Pod.Spec.SchedulingGates) > 0:
		return Answer{NotAgents, "waits for its scheduling gate " + q.Pod.Spec.SchedulingGates[0].Name + ", not for an agent", "Ask whatever set the gate to lift it."}
	case state == session.Down:
		return Answer{SchedulerDown, "waits because daemongate is not running", seeScheduler}
	case state == session.Blind:
		return Answer{SchedulerDown, "waits because daemongate has lost a watch on the API server, and binds nothing", seeScheduler}
	case state == session.Unknown && q.Message == "" && q.provisionedFor == "":
		return Answer{SchedulerDown, "has not been tried yet, which suggests that daemongate is not running", seeScheduler}
	}
	return q.answerForPending()
}

func (q *Inquiry) answerForBound() Answer {
	switch node := q.Pod.Spec.NodeName; {
	case len(q.Missed) > 0:
		missed := q.Missed[0]
		if missed.StillUnready && len(q.Blockers) > 0 {
			worst := worstOf(q.Blockers)
			return Answer{BoundUnready, fmt.Sprintf("started on %s without an agent: %s", node, worst.sentence()),
				"The pod needs a restart, but only once the agent is ready. " + worst.advice()}
		}
		next := "For the commands that restart it in a safe order: kubectl daemongate audit -n " + q.Pod.Namespace
		if !workloads.Of(q.Pod).IsReplaced() {
			next = "Only a new pod gets the agent's work, and deleting this one may not bring another. Create it again when that is safe."
		}
		return Answer{StartedEarly, fmt.Sprintf("started on %s %ds before agent %s was ready", node, missed.GapSeconds, missed.Agent), next}
	case len(q.Blockers) > 0 && !podutil.IsPodTerminal(q.Pod):
		worst := worstOf(q.Blockers)
		return Answer{BoundUnready, fmt.Sprintf("is bound to %s, where %s", node, worst.sentence()), worst.advice()}
	default:
		return Answer{Bound, "is bound to " + node + ", and does not wait for an agent", ""}
	}
}

func (q *Inquiry) answerForPending() Answer {
	p := q.cluster.Policy
	enforced := slices.DeleteFunc(slices.Clone(q.Blockers), func(b Blocker) bool { return !p.Enforces(b.Agent) })
	switch {
	case q.Fault != nil && !p.AuditAnnotations && (q.cluster.CanRead("daemonsets") || rejection.Annotation.IsIn(q.Message)):
		return Answer{BadAnnotation, "waits because of its " + q.Fault.Error(), "Correct the annotation, on the pod and in its workload, or on its Namespace."}
	case q.provisionedFor != "" && len(enforced)+len(q.behindTaint)+len(q.StartupTaints) == 0 && (q.usableNodes > 0 || !q.cluster.CanRead("nodes")):
		return Answer{NotAgents, "is being bound to " + q.provisionedFor + ", and waits for its volume", "See its claim's events: kubectl describe -n " + q.Pod.Namespace + " pvc"}
	case len(enforced) > 0 && (rejection.BlamesAnAgent(q.Message) || rejection.Retry.IsIn(q.Message) || q.Message == ""):
		worst := worstOf(enforced)
		return Answer{WaitsForAgent, "waits because " + worst.sentence(), worst.advice()}
	case len(q.behindTaint) > 0:
		worst := worstOf(q.behindTaint)
		summary := "waits because " + worst.sentence()
		if len(q.StartupTaints) > 0 {
			summary += ", and " + q.taintSentence()
		}
		return Answer{WaitsForAgent, summary, worst.advice()}
	case len(q.StartupTaints) > 0:
		return Answer{StartupTaint, "waits because " + q.taintSentence() + ", although no agent that it needs is unready there", fmt.Sprintf(
			"See why its owner has not removed it. Once its agent is ready, you can: kubectl taint node %s %s-", q.TaintedNodes[0], q.firstTaintOn(q.TaintedNodes[0]))}
	case slices.ContainsFunc(q.Blockers, lacksRoom):
		starved := q.Blockers[slices.IndexFunc(q.Blockers, lacksRoom)]
		return Answer{WaitsForAgent, "fits no node, and " + starved.sentence(), starved.advice()}
	case rejection.KeptRoom.IsIn(q.Message):
		return Answer{
			RoomIsKept, "waits because the room that it would take is kept for a DaemonSet's pod",
			"The room is kept for daemonSetRoom at most. See why that pod has not landed: kubectl describe of its DaemonSet.",
		}
	case rejection.InLine.IsIn(q.Message):
		return Answer{
			RoomIsKept, "waits because the room that it would take is kept for an older or more urgent pod, whose agents are still starting",
			"The room is kept until those agents are ready or stuck. The scheduler's message names them: " + q.describe(),
		}
	case rejection.OtherScheduler.IsIn(q.Message):
		return Answer{RoomIsKept, "waits because the room that it would take goes to another scheduler's pod", "The scheduler's message has more: " + q.describe()}
	case rejection.BlamesAnAgent(q.Message) && (!q.cluster.CanRead("nodes") || !q.cluster.Hidden().IsEmpty()):
		return Answer{WaitsForAgent, "waits for an agent, by the scheduler's account; your rights hide the rest", "Show this to your cluster's administrator."}
	case q.usableNodes == 0 && len(q.cluster.Nodes) > 0 && !rejection.WatchDown.IsIn(q.Message):
		return Answer{NotAgents, "would fit no node even if that were empty and its agents were ready", "See the scheduler's events: " + q.describe()}
	case rejection.BlamesAnAgent(q.Message), rejection.WatchDown.IsIn(q.Message), rejection.Retry.IsIn(q.Message):
		return Answer{WaitsForAgent, "was last kept waiting by daemongate, but no agent blocks it now", "Look again in a moment."}
	case rejection.Preemption.IsIn(q.Message):
		return Answer{WaitsForAgent, "fits no node, and daemongate keeps it from preempting for now", "The scheduler's message says why: " + q.describe()}
	}
	return q.answerForOtherCauses()
}

func (q *Inquiry) answerForOtherCauses() Answer {
	summary, next := "waits for a reason that has nothing to do with agents", "See the scheduler's events: "+q.describe()
	if q.cluster.Policy.Audit {
		summary = "waits for a reason that the stock scheduler would have too: in Audit mode, daemongate keeps no pod waiting"
	}
	if unknownTaints := slices.DeleteFunc(q.otherTaints, q.cluster.Policy.IgnoresTaint); len(unknownTaints) > 0 {
		summary = "does not wait for an agent that daemongate knows of. It does not tolerate " + survey.Abridge(unknownTaints)
		next = "If that is a start-up taint, list it under ignoreTaints. " + next
	}
	if !q.cluster.CanRead("nodes") {
		next = "Your rights hide the nodes, so a start-up taint cannot be ruled out. " + next
	}
	return Answer{NotAgents, summary, next}
}

func (q *Inquiry) describe() string {
	return fmt.Sprintf("kubectl describe -n %s pod %s", q.Pod.Namespace, q.Pod.Name)
}

func (q *Inquiry) taintSentence() string {
	return fmt.Sprintf("the start-up taint %s keeps it off %s", strings.Join(q.StartupTaints, ", "), survey.Abridge(q.TaintedNodes))
}

func (q *Inquiry) firstTaintOn(node string) string {
	return taints.Startup(q.cluster.Policy, taints.Untolerated(q.Pod.Spec.Tolerations, q.cluster.Nodes[node]))[0]
}

// lacksRoom reports whether the agent's pod does not fit the node.
// Such a node is too full for the waiting pod as well, so the scheduler's message blames resources and not the agent.
func lacksRoom(b Blocker) bool { return b.Cause == readiness.NoRoom }
