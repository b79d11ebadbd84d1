package preflight

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/policy/gaps"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/survey"
)

// findAgents collects the agents that run on, or close, the chosen nodes. If a pool has no node yet, every installed agent counts.
func (c *checker) findAgents(context.Context) error {
	tracker := c.Cluster.Tracker
	c.agents = c.policy.AnyDriver().Union(c.policy.Inferred().Intersect(tracker.Installed()))
	for _, node := range c.nodes[:c.Nodes] {
		_, verdicts := tracker.Verdicts(node.Name)
		for i, v := range verdicts {
			if v.Runs || v.State == readiness.Missing || v.State == readiness.Excluded {
				c.agents.Add(i)
			}
		}
	}
	if c.Nodes > 0 && len(c.standIns) == 0 {
		return nil
	}
	for i, summary := range tracker.Summaries() {
		if summary.Installed || summary.Missing {
			c.agents.Add(i)
		}
	}
	return nil
}

func (c *checker) checkAgents(context.Context) error {
	for _, gap := range gaps.Find(c.policy, c.Cluster.Resolver.DaemonSets, c.Cluster.Tracker) {
		if gap.Kind == gaps.ByRequest || gap.Kind == gaps.NotTrusted {
			c.Notes = append(c.Notes, gap.Problem+".")
		} else {
			c.find("AgentLeftOut", gap.Agent, gap.Problem+".", "Add to the args:\n"+gap.Args)
		}
	}
	all, _ := c.Cluster.Resolver.DaemonSets.List(labels.Everything())
	summaries := c.Cluster.Tracker.Summaries()
	for i := range c.agents.Each() {
		agent := &c.policy.Agents[i]
		var blind []string
		for _, ds := range all {
			if _, agents := c.Cluster.Tracker.Standing(ds); agents.Has(i) && !hasSignal(agent, ds) {
				blind = append(blind, ds.Namespace+"/"+ds.Name)
			}
		}
		slices.Sort(blind)
		switch {
		case summaries[i].Missing:
			c.find("AgentMissing", agent.Name, "It matches no DaemonSet, so every pod that needs it waits.", "Install "+agent.Wanted()+", or correct the agent in the args.")
		case !c.policy.Audit && !c.policy.Enforced().Has(i):
			c.find("AuditMode", agent.Name, "The agent is in Audit mode, and keeps no pod waiting.", "Give the agent mode: Enforce.")
		case len(blind) > 0:
			c.find("NoSignal", agent.Name, fmt.Sprintf("DaemonSet %s has no probe, so it is Ready before it has done its work.", strings.Join(blind, ", ")),
				"Give the DaemonSet a readiness probe, or the agent a minReady or a readyWhen.")
		}
		if agent.Rule != "" && agent.FailOpenAfter > 0 && summaries[i].Installed {
			c.Notes = append(c.Notes, fmt.Sprintf("Agent %s is a guess (%s), so after %s a pod may start without it. To have pods wait on, list that DaemonSet as an agent.",
				agent.Name, survey.Abridge(summaries[i].DaemonSets), agent.FailOpenAfter))
		} else if agent.Rule == "" && agent.FailOpenAfter+agent.MaxNodeAge > 0 {
			c.Notes = append(c.Notes, fmt.Sprintf("Agent %s fails open, so in time a pod may start without it. A taint never allows that.", agent.Name))
		}
	}
	return nil
}

// hasSignal reports whether anything, such as a probe, shows that the DaemonSet has done its work and has not merely started.
func hasSignal(agent *policy.Agent, ds *appsv1.DaemonSet) bool {
	spec := &ds.Spec.Template.Spec
	probed := func(c corev1.Container) bool { return c.ReadinessProbe != nil || c.StartupProbe != nil }
	// The stock filters wait for what a device plugin advertises.
	advertises := func(v corev1.Volume) bool {
		return v.HostPath != nil && strings.Contains(v.HostPath.Path, "device-plugin")
	}
	// Such a pod does all its work in init containers, as NVIDIA's validator does, so Ready means done.
	runsOnce := len(spec.InitContainers) > 0 && (strings.Contains(spec.Containers[0].Image, "pause") || strings.HasPrefix(ds.Name, "nvidia-"))
	return agent.MinReady > 0 || agent.CSIDriver != "" || agent.ReadyWhen != nil ||
		slices.ContainsFunc(spec.Containers, probed) || runsOnce || slices.ContainsFunc(spec.Volumes, advertises)
}
