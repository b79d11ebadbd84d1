// Package report writes the plugin's events, metrics and logs. It decides nothing.
package report

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/sets"
	appslisters "k8s.io/client-go/listers/apps/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/rejection"
	"github.com/daemongate/daemongate/internal/scheduler/metrics"
)

// The API server drops an event with a longer note.
const maxNoteLength = 1024

// Reporter is safe for concurrent use.
type Reporter struct {
	policy     *policy.Policy
	tracker    *readiness.Tracker
	recorder   events.EventRecorder
	logger     klog.Logger
	leading    atomic.Bool
	daemonSets appslisters.DaemonSetLister
	// announced are the waits that have had their event lately.
	announced *cache.LRUExpireCache

	mu sync.Mutex
	// stuck are the agents that have been reported on each node, until they recover.
	stuck map[string]policy.Set
	// matches are each agent's DaemonSets, and gaps are the problems that gaps.Find returned, both as last logged.
	matches map[string][]string
	gaps    sets.Set[string]
}

// New returns a Reporter that does not lead yet.
func New(p *policy.Policy, tracker *readiness.Tracker, daemonSets appslisters.DaemonSetLister, recorder events.EventRecorder, logger klog.Logger) *Reporter {
	metrics.Register()
	return &Reporter{
		policy: p, tracker: tracker, daemonSets: daemonSets, recorder: recorder, logger: logger,
		announced: cache.NewLRUExpireCache(mostAnnounced), stuck: map[string]policy.Set{}, matches: map[string][]string{},
	}
}

// Lead starts the metrics and node events that only the leader reports.
func (r *Reporter) Lead(ctx context.Context, nodes corelisters.NodeLister, count func() (held, parked int), waits func() [][]Wait) {
	r.leading.Store(true)
	metrics.Serve(ctx, &metrics.Source{Summaries: r.summaries, WaitingPods: count, Waits: func() map[metrics.Wait]int { return countWaits(waits(), time.Now()) }})
	for i := range r.policy.Agents {
		agent := &r.policy.Agents[i]
		for reason, possible := range map[readiness.FailOpen]bool{
			readiness.AfterTimeout: agent.FailOpenAfter > 0, readiness.ByNodeAge: agent.MaxNodeAge > 0, readiness.AfterStartup: agent.AfterStartup == config.FailOpen,
			readiness.StandIn: agent.HasParts(),
		} {
			if possible {
				// Start the series at zero: one that first appears at 1 shows no increase, and fires no alert.
				metrics.UnreadyBinds.WithLabelValues(agent.Name, string(reason))
			}
		}
	}
	for _, outcome := range []string{metrics.RaceYielded, metrics.RaceRoomTaken, metrics.RaceOverfilled} {
		metrics.Races.WithLabelValues(outcome)
	}
	all, _ := nodes.List(labels.Everything())
	for _, node := range all {
		r.NodeChanged(readiness.Change{Node: node.Name})
	}
}

// summaries returns the Tracker's summaries. Agents that are judged for each pod have no state per node, so they show as not installed.
func (r *Reporter) summaries() []readiness.Summary {
	summaries := r.tracker.Summaries()
	for i := range summaries {
		summaries[i].Installed = summaries[i].Installed && !r.policy.OnDemand().Has(i)
	}
	return summaries
}

// NodeChanged reports the agents that have started on a node, or are stuck there.
func (r *Reporter) NodeChanged(change readiness.Change) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.leading.Load() {
		return
	}
	node, verdicts := r.tracker.Verdicts(change.Node)
	var stuck policy.Set
	for agent, v := range verdicts {
		if change.Started.Has(agent) {
			metrics.AgentStartupDuration.WithLabelValues(v.Agent).Observe(time.Since(node.CreationTimestamp.Time).Seconds())
		}
		if v.State != readiness.Stuck || r.policy.Agents[agent].ConcernsFew() {
			continue
		}
		stuck.Add(agent)
		if !r.stuck[change.Node].Has(agent) {
			r.agentStuck(node, v)
		}
	}
	r.stuck[change.Node] = stuck
	if stuck.IsEmpty() {
		delete(r.stuck, change.Node)
	}
}

func (r *Reporter) agentStuck(node *corev1.Node, v readiness.Verdict) {
	r.logger.Info("Agent is stuck", "node", node.Name, "agent", v.Agent, "cause", v.Cause, "daemonSet", v.DaemonSet, "pod", v.Pod)
	note := v.String()
	if v.Pod != "" {
		note += "; its pod is " + v.Pod
	}
	r.warn(node, "AgentStuck", "WaitFor/"+v.Agent, note)
}

// FailedOpen reports a pod that was bound as a last resort, if it has blockers.
func (r *Reporter) FailedOpen(pod *corev1.Pod, node string, blockers []readiness.Verdict) {
	if len(blockers) > 0 {
		r.countUnreadyBind(blockers, "")
		r.warn(pod, "FailedOpen", "Binding", fmt.Sprintf("Bound to node %s as a last resort, although %s", node, Describe(blockers)))
	}
}

// WouldWait reports a pod that Audit mode let pass in spite of its blockers, or of a fault in its annotations.
func (r *Reporter) WouldWait(pod *corev1.Pod, node string, blockers []readiness.Verdict, fault error) {
	text := Describe(blockers)
	if fault != nil {
		text, blockers = fault.Error(), []readiness.Verdict{{}}
	}
	if len(blockers) > 0 {
		r.countUnreadyBind(blockers, metrics.ReasonAudit)
		r.warn(pod, "WouldWait", "Binding", fmt.Sprintf("Bound to node %s, which mode Enforce would have avoided: %s", node, text))
	}
}

func (r *Reporter) countUnreadyBind(blockers []readiness.Verdict, reason string) {
	for _, agent := range r.labelsOf(blockers) {
		first := blockers[slices.IndexFunc(blockers, func(v readiness.Verdict) bool { return r.labelOf(v) == agent })]
		metrics.UnreadyBinds.WithLabelValues(agent, cmp.Or(reason, string(first.FailOpen))).Inc()
	}
}

// labelOf returns the metric label for a verdict's agent. Names from annotations share one label, so that pods cannot add series.
func (r *Reporter) labelOf(v readiness.Verdict) string {
	if _, configured := r.policy.Index(v.Agent); configured {
		return v.Agent
	}
	return metrics.AnnotationAgent
}

// warn records a Warning event. The action must tell events apart: the recorder merges those that differ in their note alone.
func (r *Reporter) warn(regarding runtime.Object, reason, action, note string) {
	r.recorder.Eventf(regarding, nil, corev1.EventTypeWarning, reason, action, "%.*s", maxNoteLength, note)
}

// Describe names each agent and what it waits for.
func Describe(blockers []readiness.Verdict) string { return strings.Join(Each("", blockers), "; ") }

// Reasons words the blockers of a node for a pod's message.
func Reasons(blockers []readiness.Verdict) (reasons []string) {
	for _, v := range blockers {
		reasons = append(reasons, rejection.Agent(v.Agent).Mark("node(s) where "+v.String()))
	}
	return reasons
}

// Each describes the blockers one by one.
func Each(prefix string, blockers []readiness.Verdict) (texts []string) {
	for _, v := range blockers {
		texts = append(texts, prefix+v.String())
	}
	return texts
}

// Step is one thing that happened to a waiting pod. Outcome and Held are set for one that ends a hold.
type Step struct {
	Pod                      *corev1.Pod
	What, Node, Why, Outcome string
	Held                     time.Duration
	// Event says that the step is also recorded as an event on the pod.
	Event bool
}

// Step logs a step at -v=4, and counts a hold that has ended.
func (r *Reporter) Step(s Step) {
	if s.Outcome != "" {
		metrics.HoldDuration.WithLabelValues(s.Outcome).Observe(s.Held.Seconds())
		s.What += ": " + s.Outcome
	}
	if s.Event {
		r.recorder.Eventf(s.Pod, nil, corev1.EventTypeNormal, "HoldEnded", "Hold/"+s.Outcome, "%.*s", maxNoteLength, s.Why)
	}
	r.logger.V(4).Info(s.What, "pod", klog.KObj(s.Pod), "node", s.Node, "why", s.Why)
}
