package cli

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/daemongate/daemongate/internal/puller"
	"github.com/daemongate/daemongate/pkg/apis/config"
	"github.com/daemongate/daemongate/pkg/audit"
	"github.com/daemongate/daemongate/pkg/cli/internal/evidence"
	"github.com/daemongate/daemongate/pkg/cli/internal/workloads"
	"github.com/daemongate/daemongate/pkg/needs"
	"github.com/daemongate/daemongate/pkg/policy"
	"github.com/daemongate/daemongate/pkg/readiness"
	"github.com/daemongate/daemongate/pkg/survey"
)

const (
	doubtAssumed    audit.Doubt = "what decides whether the pod needs it could not be read"
	doubtDriver     audit.Doubt = "the agent names no DaemonSet, and its other signals have no history"
	doubtAnnotation audit.Doubt = "the pod's annotation " + needs.RequiresAnnotation + " is faulty"
)

// auditor reads pods before a survey is finished, and judges them after.
type auditor struct {
	client    kubernetes.Interface
	src       *source
	cluster   *survey.Survey
	namespace string
	// running counts the pods that were read, and pods are those that need an agent.
	running int
	pods    []*boundPod
	// readyAt has the times at which daemongate bound a pod, and so saw its agents ready.
	readyAt map[agentOnNode][]time.Time
}

type agentOnNode struct{ agent, node string }

// boundPod is all that is kept of a pod until the agents' pods have been read.
type boundPod struct {
	name, node string
	uid        types.UID
	workload   workloads.Ref
	// start is zero for a pod that has no sandbox.
	start   audit.Start
	boundAt time.Time
	needs   needs.Needs
	// agent is the first that the pod is itself a part of, or noAgent.
	agent int
	// gated says that daemongate bound it, and faulty that its annotations hide its needs.
	gated, faulty bool
	ready         bool
}

func (a *app) newAuditor(src *source, cluster *survey.Survey) *auditor {
	return &auditor{client: a.client, src: src, cluster: cluster, readyAt: map[agentOnNode][]time.Time{}}
}

func (u *auditor) read(ctx context.Context, namespace string) error {
	u.namespace = namespace
	return u.cluster.Pods(ctx, namespace, false, func(pod *corev1.Pod) {
		isRunning := audit.IsRunning(pod)
		if puller.Is(pod) || (!isRunning && !evidence.LacksSandbox(pod)) {
			return
		}
		b := &boundPod{name: pod.Name, node: pod.Spec.NodeName, uid: pod.UID, workload: workloads.Of(pod), agent: noAgent, ready: podutil.IsPodReady(pod)}
		if isRunning {
			u.running++
			b.start = evidence.StartOf(pod, u.cluster.Nodes[b.node])
		}
		var fault error
		b.needs, fault = u.cluster.Needs(pod)
		if fault == nil && b.needs.None() {
			return
		}
		its, gated := u.src.profile(pod.Spec.SchedulerName)
		b.gated, b.faulty = gated && !its.Audit, fault != nil
		if ds, err := u.cluster.Resolver.DaemonSets.DaemonSets(pod.Namespace).Get(b.workload.Name); err == nil && needs.DaemonSetOf(pod) != nil {
			if agents := u.cluster.Policy.Matching(ds); !agents.IsEmpty() {
				b.agent = agents.First()
			}
		}
		if _, scheduled := podutil.GetPodCondition(&pod.Status, corev1.PodScheduled); scheduled != nil {
			b.boundAt = scheduled.LastTransitionTime.Time
			u.noteBinding(b, its == u.cluster.Policy)
		}
		u.pods = append(u.pods, b)
	})
}

func (u *auditor) noteBinding(pod *boundPod, sameProfile bool) {
	for i := range pod.needs.Agents.Intersect(u.cluster.Policy.Enforced()).Each() {
		if agent := &u.cluster.Policy.Agents[i]; pod.gated && sameProfile && agent.FailOpenAfter+agent.MaxNodeAge == 0 {
			key := agentOnNode{agent.Name, pod.node}
			u.readyAt[key] = append(u.readyAt[key], pod.boundAt)
		}
	}
}

func (u *auditor) judgeAll(ctx context.Context) *auditResults {
	if slices.ContainsFunc(u.pods, func(pod *boundPod) bool { return pod.start.Earliest.Before(pod.start.Latest) }) {
		pulls := evidence.FirstPulls(ctx, u.client, u.namespace)
		for _, pod := range u.pods {
			pod.start = evidence.WithPull(pod.start, pulls[pod.uid], u.cluster.Nodes[pod.node])
		}
	}
	results, owed, now := newAuditResults(), owedEverywhere(u.cluster), time.Now()
	for _, pod := range u.pods {
		switch {
		case pod.start.Earliest.IsZero():
			u.judgeWithoutSandbox(results, pod)
		case pod.faulty && u.cluster.CanRead("daemonsets"):
			results.doubt(pod, "-", doubtAnnotation)
		case pod.faulty:
			results.doubt(pod, "-", doubtAssumed)
		default:
			u.judge(results, pod, owed, now)
		}
	}
	return results
}

// owedEverywhere returns the agents that a pod needs even on a node where no DaemonSet of theirs belongs.
func owedEverywhere(cluster *survey.Survey) (owed policy.Set) {
	for i, summary := range cluster.Tracker.Summaries() {
		// A pod that has its sandbox has mounted its volumes.
		if agent := &cluster.Policy.Agents[i]; summary.Missing || agent.AllNodes || (agent.CSIDriver != config.AnyDriver && (agent.CSIDriver != "" || !agent.HasDaemonSets())) {
			owed.Add(i)
		}
	}
	return owed
}

func (u *auditor) judge(results *auditResults, pod *boundPod, owed policy.Set, now time.Time) {
	cluster, node := u.cluster, u.cluster.Nodes[pod.node]
	visible := cluster.Visible(pod.needs)
	unchecked := visible.Agents.Intersect(owed)
	daemons := cluster.Tracker.Daemons(pod.node, visible)
	for _, daemon := range daemons {
		index, configured := cluster.Policy.Index(daemon.Agent.Name)
		if configured {
			unchecked.Remove(index)
		}
		result := audit.Judge(pod.start, daemon, evidence.Beginning(pod.start, daemon, node), now)
		switch {
		case result == audit.Result{}, evidence.SandboxProvesService(daemon, daemons, pod.start, node):
		case result.Early && configured && pod.needs.Assumed.Has(index):
			results.doubt(pod, daemon.Agent.Name, doubtAssumed)
		case result.Early && evidence.Recovered(daemon, u.readyAt[agentOnNode{daemon.Agent.Name, pod.node}]):
			results.doubt(pod, daemon.Agent.Name, audit.LateReady)
		case result.Early:
			results.finding(pod, daemon.Agent.Name, result)
		case pod.gated && (result.Doubt == audit.SameSecond || result.Doubt == audit.Settling):
			// That is just what a release looks like.
		default:
			results.doubt(pod, daemon.Agent.Name, result.Doubt)
		}
	}
	for index := range unchecked.Each() {
		switch agent := &cluster.Policy.Agents[index]; {
		case !agent.ExpectedOn(node):
		case agent.HasDaemonSets():
			results.doubt(pod, agent.Name, audit.NoAgentPod)
		default:
			results.doubt(pod, agent.Name, doubtDriver)
		}
	}
}

// judgeWithoutSandbox blames only an agent that is not ready now. A sandbox can fail for many other reasons.
func (u *auditor) judgeWithoutSandbox(results *auditResults, pod *boundPod) {
	node := u.cluster.Nodes[pod.node]
	if node == nil || readiness.NodeReadyCondition(node).Status == corev1.ConditionUnknown {
		return
	}
	for _, v := range u.cluster.Tracker.Blockers(node, u.cluster.Visible(pod.needs)) {
		if v.Cause != readiness.Settling {
			results.noSandbox(pod, v.Agent)
			return
		}
	}
}
