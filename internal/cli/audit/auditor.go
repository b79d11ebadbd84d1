package audit

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/utils/clock"

	"github.com/daemongate/daemongate/internal/cli/session"
	"github.com/daemongate/daemongate/internal/cli/workloads"
	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/infer"
	"github.com/daemongate/daemongate/internal/install/puller"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/starttime"
	"github.com/daemongate/daemongate/internal/survey"
)

const (
	doubtAssumed    starttime.Doubt = "what decides whether the pod needs it could not be read"
	doubtDriver     starttime.Doubt = "the agent names no DaemonSet, and its other signals have no history"
	doubtAnnotation starttime.Doubt = "the pod's annotation " + needs.RequiresAnnotation + " is faulty"
)

// Auditor finds the pods that started before an agent. Call Read before the survey is finished, and Outcome or MissedBy after.
type Auditor struct {
	// Observe, if set, sees each running pod whose needs are known, which spares its caller a second list.
	// It may keep the needs, but not the pod.
	Observe func(*corev1.Pod, *needs.Needs)

	client    kubernetes.Interface
	clock     clock.PassiveClock
	src       *session.Source
	cluster   *survey.Survey
	namespace string
	// running counts the pods that were read, and pods are those that need an agent.
	running int
	pods    []*boundPod
	// distinctNeeds holds one copy of each distinct Needs. Pods share these, to save memory.
	distinctNeeds map[policy.Set][]*needs.Needs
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
	start   starttime.Start
	boundAt time.Time
	needs   *needs.Needs
	// agent is the index of the first agent that the pod's DaemonSet belongs to, or noAgent.
	agent int
	// gated says that an enforcing daemongate profile bound the pod. faulty says that a bad annotation leaves its needs unknown.
	gated, faulty bool
	// provesReady says that this very profile bound the pod, and so saw its agents ready, unless it failed open.
	provesReady bool
	ready       bool
}

// NewAuditor returns an Auditor that has read no pod yet.
func NewAuditor(sess *session.Session, src *session.Source, cluster *survey.Survey) *Auditor {
	return &Auditor{client: sess.Client, clock: sess.Clock, src: src, cluster: cluster, distinctNeeds: map[policy.Set][]*needs.Needs{}}
}

// Read collects the pods to judge from one namespace, or from all if that is "".
func (u *Auditor) Read(ctx context.Context, namespace string) error {
	u.namespace = namespace
	return u.cluster.Pods(ctx, namespace, false, func(pod *corev1.Pod) {
		isRunning := starttime.IsRunning(pod)
		if puller.Is(pod) || (!isRunning && !starttime.LacksSandbox(pod)) {
			return
		}
		b := &boundPod{name: pod.Name, node: pod.Spec.NodeName, uid: pod.UID, workload: workloads.Of(pod), agent: noAgent, ready: podutil.IsPodReady(pod)}
		if isRunning {
			u.running++
			b.start = starttime.StartOf(pod, u.cluster.Nodes[b.node])
		}
		needed, fault := u.cluster.Needs(pod)
		b.needs = u.shared(needed)
		if u.Observe != nil && isRunning && fault == nil {
			u.Observe(pod, b.needs)
		}
		if fault == nil && b.needs.None() {
			return
		}
		its, gated := u.src.Profile(pod.Spec.SchedulerName)
		b.gated, b.faulty = gated && !its.Audit, fault != nil
		if ds, err := u.cluster.Resolver.DaemonSets.DaemonSets(pod.Namespace).Get(b.workload.Name); err == nil && needs.DaemonSetOf(pod) != nil {
			if agents := u.cluster.Policy.Matching(ds); !agents.IsEmpty() {
				b.agent = agents.First()
			}
		}
		if _, scheduled := podutil.GetPodCondition(&pod.Status, corev1.PodScheduled); scheduled != nil {
			b.boundAt = scheduled.LastTransitionTime.Time
			b.provesReady = b.gated && its == u.cluster.Policy
		}
		u.pods = append(u.pods, b)
	})
}

func (u *Auditor) shared(needed needs.Needs) *needs.Needs {
	for _, known := range u.distinctNeeds[needed.Agents] {
		if known.Equal(needed) && known.Assumed == needed.Assumed {
			return known
		}
	}
	first := new(needed)
	u.distinctNeeds[needed.Agents] = append(u.distinctNeeds[needed.Agents], first)
	return first
}

// noteBindings fills readyAt.
func (u *Auditor) noteBindings(ctx context.Context) {
	u.readyAt = map[agentOnNode][]time.Time{}
	failedOpen := sync.OnceValue(func() sets.Set[types.UID] { return u.failedOpen(ctx) })
	for _, pod := range u.pods {
		if !pod.provesReady || failedOpen().Has(pod.uid) {
			continue
		}
		for i := range pod.needs.Agents.Intersect(u.cluster.Policy.Enforced()).Each() {
			if agent := &u.cluster.Policy.Agents[i]; agent.FailOpenAfter+agent.MaxNodeAge == 0 {
				key := agentOnNode{agent.Name, pod.node}
				u.readyAt[key] = append(u.readyAt[key], pod.boundAt)
			}
		}
	}
}

func (u *Auditor) judgeAll(ctx context.Context) *auditResults {
	u.noteBindings(ctx)
	if slices.ContainsFunc(u.pods, func(pod *boundPod) bool { return pod.start.Earliest.Before(pod.start.Latest) }) {
		pulls := u.firstPulls(ctx)
		for _, pod := range u.pods {
			pod.start = starttime.WithPull(pod.start, pulls[pod.uid], u.cluster.Nodes[pod.node])
		}
	}
	results, owed, now := newAuditResults(), owedEverywhere(u.cluster), u.clock.Now()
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
		// The catch-all CSI agent is left out: a pod that has its sandbox has mounted its volumes.
		if agent := &cluster.Policy.Agents[i]; summary.Missing || agent.AllNodes || (agent.Rule == "" && agent.CSIDriver != config.AnyDriver && (agent.CSIDriver != "" || !agent.HasDaemonSets())) {
			owed.Add(i)
		}
	}
	return owed
}

func (u *Auditor) judge(results *auditResults, pod *boundPod, owed policy.Set, now time.Time) {
	cluster, node := u.cluster, u.cluster.Nodes[pod.node]
	visible := cluster.Visible(*pod.needs)
	unchecked := visible.Agents.Intersect(owed)
	daemons := cluster.Tracker.Daemons(pod.node, visible)
	for _, daemon := range daemons {
		index, configured := cluster.Policy.Index(daemon.Agent.Name)
		if configured {
			unchecked.Remove(index)
		}
		result := starttime.Judge(pod.start, daemon, starttime.Beginning(pod.start, daemon, node), now)
		switch {
		case configured && cluster.Policy.Agents[index].Rule == infer.DevicePlugin:
			// A pod that runs has its devices.
		case result == starttime.Result{}, starttime.SandboxProvesService(daemon, daemons, pod.start, node):
		case result.Early && configured && pod.needs.Assumed.Has(index):
			results.doubt(pod, daemon.Agent.Name, doubtAssumed)
		case result.Early && starttime.Recovered(daemon, u.readyAt[agentOnNode{daemon.Agent.Name, pod.node}]):
			results.doubt(pod, daemon.Agent.Name, starttime.LateReady)
		case result.Early:
			results.finding(pod, daemon.Agent.Name, result)
		case pod.gated && (result.Doubt == starttime.SameSecond || result.Doubt == starttime.Settling):
			// This is normal for a gated pod: daemongate binds it as soon as the agent is ready.
		default:
			results.doubt(pod, daemon.Agent.Name, result.Doubt)
		}
	}
	for index := range unchecked.Each() {
		switch agent := &cluster.Policy.Agents[index]; {
		case !agent.ExpectedOn(node):
		case agent.HasDaemonSets():
			results.doubt(pod, agent.Name, starttime.NoAgentPod)
		default:
			results.doubt(pod, agent.Name, doubtDriver)
		}
	}
}

// judgeWithoutSandbox reports a pod that has no sandbox, but only if an agent that it needs is unready.
// A sandbox can fail for many other reasons.
func (u *Auditor) judgeWithoutSandbox(results *auditResults, pod *boundPod) {
	node := u.cluster.Nodes[pod.node]
	if node == nil || kube.NodeReadyCondition(node).Status == corev1.ConditionUnknown {
		return
	}
	for _, v := range u.cluster.Tracker.Blockers(node, u.cluster.Visible(*pod.needs)) {
		if v.Cause != readiness.Settling {
			results.noSandbox(pod, v.Agent)
			return
		}
	}
}

// MissedBy returns the agents that the pod started ahead of. The pod must have been read, and the survey finished.
func (u *Auditor) MissedBy(ctx context.Context, pod *corev1.Pod) []EarlyPod {
	found := cmp.Or(u.judgeAll(ctx).findings[workloads.Of(pod)], &finding{})
	return slices.DeleteFunc(found.Pods, func(early EarlyPod) bool { return early.Name != pod.Name })
}
