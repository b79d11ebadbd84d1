package agentreadiness

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/daemongate/daemongate/pkg/metrics"
	"github.com/daemongate/daemongate/pkg/policy"
	"github.com/daemongate/daemongate/pkg/readiness"
)

// The API server drops an event with a longer note.
const maxNoteLength = 1024

// reporter writes events, metrics and logs. It decides nothing.
type reporter struct {
	*plugin

	mu      sync.Mutex
	leading bool
	// stuck are the agents that have been reported on each node, until they recover.
	stuck map[string]policy.Set
	// matches are each agent's DaemonSets, as last logged.
	matches map[string]string
}

func newReporter(p *plugin) *reporter {
	return &reporter{plugin: p, stuck: map[string]policy.Set{}, matches: map[string]string{}}
}

// lead starts the reports that a standby must not repeat.
func (r *reporter) lead() {
	r.mu.Lock()
	r.leading = true
	r.mu.Unlock()

	metrics.Serve(metrics.Source{Summaries: r.tracker.Summaries, HeldPods: r.ledger.heldPods})
	for i := range r.policy.Agents {
		// A counter that is born at one shows no increase, and fires no alert.
		agent := &r.policy.Agents[i]
		if agent.FailOpenAfter > 0 {
			metrics.UnreadyBinds.WithLabelValues(agent.Name, string(readiness.AfterTimeout))
		}
		if agent.MaxNodeAge > 0 {
			metrics.UnreadyBinds.WithLabelValues(agent.Name, string(readiness.ByNodeAge))
		}
	}
	nodes, _ := r.cluster.nodes.List(labels.Everything())
	for _, node := range nodes {
		r.nodeChanged(readiness.Change{Node: node.Name})
	}
}

func (r *reporter) nodeChanged(change readiness.Change) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.leading {
		return
	}
	node, verdicts := r.tracker.Verdicts(change.Node)
	var stuck policy.Set
	for agent, v := range verdicts {
		if change.Started.Has(agent) {
			metrics.AgentStartupDuration.WithLabelValues(v.Agent).Observe(r.clock.Since(node.CreationTimestamp.Time).Seconds())
		}
		if v.State != readiness.Stuck {
			continue
		}
		if stuck |= policy.Only(agent); !r.stuck[change.Node].Has(agent) {
			r.agentStuck(node, v)
		}
	}
	if r.stuck[change.Node] = stuck; stuck == 0 {
		delete(r.stuck, change.Node)
	}
}

func (r *reporter) agentStuck(node *corev1.Node, v readiness.Verdict) {
	r.logger.Info("Agent is stuck", "node", node.Name, "agent", v.Agent, "cause", v.Cause, "daemonSet", v.DaemonSet, "pod", v.Pod)
	note := v.String()
	if v.Pod != "" {
		note += "; its pod is " + v.Pod
	}
	// The recorder merges events that differ in their note alone.
	r.handle.EventRecorder().Eventf(node, nil, corev1.EventTypeWarning, "AgentStuck", "WaitFor/"+v.Agent, "%.*s", maxNoteLength, note)
}

// unreadyBind reports a pod that was bound in spite of its blockers, or of a fault in its annotations.
func (r *reporter) unreadyBind(pod *corev1.Pod, node string, blockers []readiness.Verdict, fault error) {
	texts := verdictTexts(blockers)
	if fault != nil {
		texts, blockers = []string{fault.Error()}, []readiness.Verdict{{}}
	}
	var counted []string
	for _, v := range blockers {
		agent, reason := v.Agent, string(v.FailOpen)
		if _, configured := r.policy.Index(agent); !configured {
			agent = metrics.AnnotationAgent
		}
		if r.policy.Audit {
			reason = metrics.ReasonAudit
		}
		if !slices.Contains(counted, agent) {
			counted = append(counted, agent)
			metrics.UnreadyBinds.WithLabelValues(agent, reason).Inc()
		}
	}
	reason, format := "FailedOpen", "Bound to node %s as a last resort, although %s"
	if r.policy.Audit {
		reason, format = "WouldWait", "Bound to node %s, which mode Enforce would have avoided: %s"
	}
	r.handle.EventRecorder().Eventf(pod, nil, corev1.EventTypeWarning, reason, "Binding", "%.*s",
		maxNoteLength, fmt.Sprintf(format, node, strings.Join(texts, "; ")))
}

// daemonSetsChanged logs what each agent matches, whenever that changes.
func (r *reporter) daemonSetsChanged() {
	r.mu.Lock()
	defer r.mu.Unlock()
	summaries := r.tracker.Summaries()
	first := len(r.matches) == 0
	for i, s := range summaries {
		matches := strings.Join(s.DaemonSets, ",")
		if !first && matches == r.matches[s.Agent] {
			continue
		}
		r.matches[s.Agent] = matches
		switch {
		case s.Missing:
			r.logger.Info("Agent is missing: the pods that need it wait", "agent", s.Agent, "wanted", r.policy.Agents[i].Wanted())
		case s.Installed && r.policy.Detected:
			r.logger.Info("Detected agent", "agent", s.Agent, "daemonSets", s.DaemonSets)
		case s.Installed:
			r.logger.Info("Found agent", "agent", s.Agent, "daemonSets", s.DaemonSets)
		case !first:
			r.logger.Info("Optional agent is gone: no pod waits for it", "agent", s.Agent)
		}
	}
	if first && len(summaries) > 0 && r.tracker.Installed() == 0 {
		r.logger.Info("No agent is installed: no pod waits until one is", "lookedFor", r.policy.Names(r.policy.All()))
	}
}
