package cli

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/daemongate/daemongate/pkg/cli/internal/taints"
	"github.com/daemongate/daemongate/pkg/cli/internal/workloads"
	"github.com/daemongate/daemongate/pkg/needs"
	"github.com/daemongate/daemongate/pkg/readiness"
	"github.com/daemongate/daemongate/pkg/survey"
)

// inquiry works out why one pod waits. explain and status both go by it.
type inquiry struct {
	pod     *corev1.Pod
	message string
	cluster *inspection
	needs   needs.Needs
	// fault is in the pod's annotations.
	fault error
	// gated says that the pod names a profile with the plugin.
	gated           bool
	systemNamespace string
	// missed is what audit finds of a pod that runs.
	missed []earlyPod

	blockers []blocker
	// startupTaints keep the pod off taintedNodes, which would suit it otherwise. otherTaints keep it off the rest.
	startupTaints, taintedNodes, otherTaints []string
	// behindTaint are the blockers on nodes that a taint, too, keeps the pod off.
	behindTaint []blocker
}

// newInquiry must come before the survey is finished.
func (a *app) newInquiry(src *source, cluster *inspection, pod *corev1.Pod) *inquiry {
	q := &inquiry{pod: pod, message: schedulerMessage(pod), cluster: cluster, systemNamespace: a.systemNamespace, blockers: []blocker{}}
	_, q.gated = src.profile(pod.Spec.SchedulerName)
	q.needs, q.fault = cluster.Needs(pod)
	return q
}

func schedulerMessage(pod *corev1.Pod) string {
	if _, scheduled := podutil.GetPodCondition(&pod.Status, corev1.PodScheduled); scheduled != nil {
		return scheduled.Message
	}
	return ""
}

// rejectedByUs knows how the plugin's Filter and holds word their part of the scheduler's message.
func rejectedByUs(message string) bool {
	return strings.Contains(message, "node(s) where agent ") || (strings.HasPrefix(message, "0/1 nodes are available: 1 node(s) that ") && strings.Contains(message, " agent "))
}

// suits reports whether the pod could use a node once that is up.
func (q *inquiry) suits() func(*corev1.Node) bool {
	p := q.cluster.Policy
	return taints.SuitsOnceUp(q.pod, func(key string) bool {
		return key != corev1.TaintNodeUnschedulable && (p.IgnoresTaint(key) || taints.IsStartup(p, key))
	})
}

// lookAtNodes looks at the pod's node or, if it has none, at those that it could use.
func (q *inquiry) lookAtNodes() {
	visible, suits, selects := q.cluster.Visible(q.needs), q.suits(), taints.SuitsOnceUp(q.pod, func(string) bool { return true })
	startup, other := sets.New[string](), sets.New[string]()
	for name, node := range q.cluster.Nodes {
		own := q.pod.Spec.NodeName
		if own != name && (own != "" || !selects(node)) {
			continue
		}
		untolerated := taints.Untolerated(q.pod.Spec.Tolerations, node)
		if own == "" && !suits(node) {
			other.Insert(untolerated...)
			continue
		}
		dead, tainted := readiness.NodeReadyCondition(node).Status == corev1.ConditionUnknown, len(untolerated) > 0
		if keys := taints.Startup(q.cluster.Policy, untolerated); own == "" && !dead && len(keys) > 0 {
			startup.Insert(keys...)
			q.taintedNodes = append(q.taintedNodes, name)
		}
		for _, v := range q.cluster.blockers(node, visible) {
			b := blockerOf(name, v)
			b.nodeIsDead = dead
			if q.isBesideThePoint(v) {
				continue
			}
			q.blockers = append(q.blockers, b)
			if tainted && !dead {
				q.behindTaint = append(q.behindTaint, b)
			}
		}
	}
	slices.SortStableFunc(q.blockers, compareBlockers)
	slices.SortStableFunc(q.behindTaint, compareBlockers)
	slices.Sort(q.taintedNodes)
	q.startupTaints, q.otherTaints = sets.List(startup), sets.List(other)
}

// isBesideThePoint is for a node on which the agent never runs, and that the scheduler has rejected for another reason.
func (q *inquiry) isBesideThePoint(v readiness.Verdict) bool {
	return v.State == readiness.Excluded && q.gated && q.pod.Spec.NodeName == "" && q.message != "" && !strings.Contains(q.message, "node(s) where agent "+v.Agent+" ")
}

// answer needs a finished survey.
func (q *inquiry) answer() answer {
	q.lookAtNodes()
	if q.pod.Spec.NodeName != "" {
		return q.answerForBound()
	}
	seeScheduler := "See why: kubectl get -n " + q.systemNamespace + " deployments,pods"
	switch state := q.cluster.leader.state; {
	case !q.gated:
		summary := fmt.Sprintf("names the scheduler %s, so daemongate neither holds nor protects it", q.pod.Spec.SchedulerName)
		if len(q.startupTaints) > 0 {
			summary += "; " + q.taintSentence()
		}
		return answer{otherScheduler, summary, "To gate it, set schedulerName: daemongate in its workload. For why it waits: " + q.describe()}
	case len(q.pod.Spec.SchedulingGates) > 0:
		return answer{notAgents, "waits for its scheduling gate " + q.pod.Spec.SchedulingGates[0].Name + ", not for an agent", "Ask whatever set the gate to lift it."}
	case state == stopped:
		return answer{schedulerDown, "waits because daemongate is not running", seeScheduler}
	case state == blind:
		return answer{schedulerDown, "waits because daemongate has lost a watch on the API server, and binds nothing", seeScheduler}
	case state == unknown && q.message == "":
		return answer{schedulerDown, "has not been tried yet, which suggests that daemongate is not running", seeScheduler}
	}
	return q.answerForPending()
}

func (q *inquiry) answerForBound() answer {
	switch node := q.pod.Spec.NodeName; {
	case len(q.missed) > 0:
		missed := q.missed[0]
		if missed.StillUnready && len(q.blockers) > 0 {
			worst := worstOf(q.blockers)
			return answer{boundUnready, fmt.Sprintf("started on %s without an agent: %s", node, worst.sentence()),
				"The pod needs a restart, but only once the agent is ready. " + worst.advice()}
		}
		next := "For the commands that restart it in a safe order: kubectl daemongate audit -n " + q.pod.Namespace
		if !workloads.Of(q.pod).IsReplaced() {
			next = "Only a new pod gets the agent's work, and deleting this one may not bring another. Create it again when that is safe."
		}
		return answer{startedEarly, fmt.Sprintf("started on %s %ds before agent %s was ready", node, missed.GapSeconds, missed.Agent), next}
	case len(q.blockers) > 0 && !podutil.IsPodTerminal(q.pod):
		worst := worstOf(q.blockers)
		return answer{boundUnready, fmt.Sprintf("is bound to %s, where %s", node, worst.sentence()), worst.advice()}
	default:
		return answer{bound, "is bound to " + node + ", and does not wait for an agent", ""}
	}
}

func (q *inquiry) answerForPending() answer {
	p := q.cluster.Policy
	enforced := slices.DeleteFunc(slices.Clone(q.blockers), func(b blocker) bool { return !p.Enforces(b.Agent) })
	byTaint := strings.Contains(q.message, "untolerated taint")
	switch {
	case q.fault != nil && !p.AuditAnnotations && (q.cluster.CanRead("daemonsets") || strings.Contains(q.message, needs.RequiresAnnotation)):
		return answer{badAnnotation, "waits because of its " + q.fault.Error(), "Correct the annotation, on the pod and in its workload."}
	case len(enforced) > 0 && (rejectedByUs(q.message) || q.message == ""):
		worst := worstOf(enforced)
		return answer{waitsForAgent, "waits because " + worst.sentence(), worst.advice()}
	case byTaint && len(q.behindTaint) > 0:
		worst := worstOf(q.behindTaint)
		summary := "waits because " + worst.sentence()
		if len(q.startupTaints) > 0 {
			summary += ", and " + q.taintSentence()
		}
		return answer{waitsForAgent, summary, worst.advice()}
	case byTaint && len(q.startupTaints) > 0:
		return answer{startupTaint, "waits because " + q.taintSentence() + ", although no agent that it needs is unready there", fmt.Sprintf(
			"See why its owner has not removed it. Once its agent is ready, you can: kubectl taint node %s %s-", q.taintedNodes[0], q.firstTaintOn(q.taintedNodes[0]))}
	case slices.ContainsFunc(q.blockers, lacksRoom):
		starved := q.blockers[slices.IndexFunc(q.blockers, lacksRoom)]
		return answer{waitsForAgent, "fits no node, and " + starved.sentence(), starved.advice()}
	case strings.Contains(q.message, "node(s) that keep room for DaemonSet "):
		return answer{
			roomIsKept, "waits because the room that it would take is kept for a DaemonSet's pod",
			"The room is kept for daemonSetRoom at most. See why that pod has not landed: kubectl describe of its DaemonSet.",
		}
	case rejectedByUs(q.message) && (!q.cluster.CanRead("nodes") || !q.cluster.Hidden().IsEmpty()):
		return answer{waitsForAgent, "waits for an agent, by the scheduler's account; your rights hide the rest", "Show this to your cluster's administrator."}
	case rejectedByUs(q.message), strings.Contains(q.message, "daemongate cannot see"):
		return answer{waitsForAgent, "was last kept waiting by daemongate, but no agent blocks it now", "Look again in a moment."}
	case byTaint && !q.cluster.CanRead("nodes"):
		return answer{notAgents, "is kept off nodes by a taint; your rights hide whether that is a start-up taint", "Show this to your cluster's administrator."}
	}
	return q.answerForOtherCauses(byTaint)
}

func (q *inquiry) answerForOtherCauses(byTaint bool) answer {
	summary, next := "waits for a reason that has nothing to do with agents", "See the scheduler's events: "+q.describe()
	if q.cluster.Policy.Audit {
		summary = "waits for a reason that the stock scheduler would have too: in Audit mode, daemongate keeps no pod waiting"
	}
	if unknownTaints := slices.DeleteFunc(q.otherTaints, q.cluster.Policy.IgnoresTaint); byTaint && len(unknownTaints) > 0 {
		summary = "does not wait for an agent that daemongate knows of. It does not tolerate " + survey.Abridge(unknownTaints)
		next = "If that is a start-up taint, list it under ignoreTaints. " + next
	}
	return answer{notAgents, summary, next}
}

func (q *inquiry) describe() string {
	return fmt.Sprintf("kubectl describe -n %s pod %s", q.pod.Namespace, q.pod.Name)
}

func (q *inquiry) taintSentence() string {
	return fmt.Sprintf("the start-up taint %s keeps it off %s", strings.Join(q.startupTaints, ", "), survey.Abridge(q.taintedNodes))
}

func (q *inquiry) firstTaintOn(node string) string {
	return taints.Startup(q.cluster.Policy, taints.Untolerated(q.pod.Spec.Tolerations, q.cluster.Nodes[node]))[0]
}

// lacksRoom is for an agent on a node that is too full for the pod as well, so the scheduler's message blames room first.
func lacksRoom(b blocker) bool { return b.Cause == readiness.NoRoom }
