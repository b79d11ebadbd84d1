package report

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/policy/gaps"
	"github.com/daemongate/daemongate/internal/readiness"
)

// DaemonSetsChanged logs what each agent matches, and what no agent does, whenever that changes.
func (r *Reporter) DaemonSetsChanged() {
	r.mu.Lock()
	defer r.mu.Unlock()
	summaries := r.summaries()
	if len(summaries) == 0 {
		return
	}
	first := len(r.matches) == 0
	for i, s := range summaries {
		before := r.matches[s.Agent]
		if !first && slices.Equal(before, s.DaemonSets) {
			continue
		}
		r.matches[s.Agent] = s.DaemonSets
		switch agent := &r.policy.Agents[i]; {
		case s.Missing:
			r.logger.Info("Agent is missing: the pods that need it wait", "agent", s.Agent, "wanted", agent.Wanted())
		case s.Installed && agent.Detected:
			r.logger.Info("Detected agent", "agent", s.Agent, "daemonSets", s.DaemonSets)
		case s.Installed:
			r.logger.Info("Found agent", "agent", s.Agent, "daemonSets", s.DaemonSets)
		case !first && agent.Rule == "":
			r.agentGone(s.Agent, before[0])
		}
	}
	if first && !slices.ContainsFunc(summaries, func(s readiness.Summary) bool { return s.Installed }) {
		r.logger.Info("No agent is installed: no pod waits for a DaemonSet until one is", "lookedFor", r.policy.Names(r.policy.All()))
	}
	r.logGaps()
}

func (r *Reporter) agentGone(agent, daemonSet string) {
	r.logger.Info("Optional agent is gone: no pod waits for it", "agent", agent)
	if r.leading.Load() {
		namespace, name, _ := strings.Cut(daemonSet, "/")
		r.warn(&corev1.ObjectReference{APIVersion: "apps/v1", Kind: "DaemonSet", Namespace: namespace, Name: name}, "AgentGone", "Detect/"+agent,
			"Agent "+agent+" matches no DaemonSet any more, so no pod waits for it. To have pods wait while it is away, list it under agents, and not as optional")
	}
}

func (r *Reporter) logGaps() {
	current := sets.New[string]()
	for _, gap := range gaps.Find(r.policy, r.daemonSets, r.tracker) {
		current.Insert(gap.Problem)
		if !r.gaps.Has(gap.Problem) {
			r.logger.Info("No pod waits for this: "+gap.Problem, "addToArgs", gap.Args)
		}
	}
	r.gaps = current
}
