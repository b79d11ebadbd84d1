package cli

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/pkg/needs"
	"github.com/daemongate/daemongate/pkg/policy"
	"github.com/daemongate/daemongate/pkg/readiness"
	"github.com/daemongate/daemongate/pkg/survey"
)

var errSeesNoAgent = errors.New("your rights hide every agent, so nothing was checked; ask your administrator for the ClusterRole daemongate-viewer")

// inspection is a survey, corrected by the leader's view. That knows of reboots and of
// an agent's past, and has one clock. The objects may be newer, so a failure in them counts too.
type inspection struct {
	*survey.Survey
	leader *leader
	// reports is nil without a view. With one that is complete, the leader sees nothing wrong on any other node.
	reports  map[string]readiness.NodeReport
	complete bool
}

// verdictSource is in the reports that give verdicts.
type verdictSource struct {
	// VerdictsFrom is "leader" or "timestamps", and NoViewBecause says why it is the latter.
	VerdictsFrom  string `json:"verdictsFrom"`
	NoViewBecause string `json:"noViewBecause,omitempty"`
}

func (v verdictSource) draw(s *screen) {
	if v.NoViewBecause != "" {
		s.paragraph("This goes by the objects' timestamps, which can miss a reboot: " + v.NoViewBecause + ".")
	}
}

func (a *app) inspect(ctx context.Context, src *source, schedulerName string) (*inspection, error) {
	p, _ := src.profile(schedulerName)
	cluster, err := a.survey(ctx, p)
	return &inspection{Survey: cluster}, err
}

// finish reads the view last, so that it is no older than the objects by much.
func (a *app) finish(ctx context.Context, src *source, c *inspection) error {
	if err := c.Finish(ctx); err != nil {
		return err
	}
	began := time.Now()
	c.leader = a.findLeader(ctx, src)
	a.waitedForLease = time.Since(began)
	if c.leader.view == nil {
		return nil
	}
	profile := c.leader.view.Profiles[src.nameOf(c.Policy)]
	if profile.Args != c.Policy.Digest {
		c.leader.noView = "the leader runs with another configuration"
		return nil
	}
	c.reports, c.complete = map[string]readiness.NodeReport{}, !profile.Truncated
	for _, report := range profile.Nodes {
		if node := c.Nodes[report.Name]; node != nil && node.UID == report.UID {
			c.reports[report.Name] = report
		}
	}
	return nil
}

func (c *inspection) verdictSource() verdictSource {
	switch {
	case c.reports == nil:
		return verdictSource{"timestamps", c.leader.noView}
	case !c.complete:
		return verdictSource{"timestamps", "the leader's view has no room for all unready nodes"}
	}
	return verdictSource{VerdictsFrom: "leader"}
}

// visibleAgents are those that are installed, have one state on each node, and can be seen.
func visibleAgents(cluster *survey.Survey) policy.Set {
	return cluster.Tracker.Installed().Without(cluster.Hidden()).Without(cluster.Policy.AnyDriver())
}

func seesNoAgent(cluster *survey.Survey) bool {
	return visibleAgents(cluster).IsEmpty() && !cluster.Hidden().Without(cluster.Policy.AnyDriver()).IsEmpty()
}

// verdicts returns those on a node, by the agent's index.
func (c *inspection) verdicts(node string) []readiness.Verdict {
	_, verdicts := c.Tracker.Verdicts(node)
	report, reported := c.reports[node]
	for i, own := range verdicts {
		if j := slices.IndexFunc(report.Verdicts, func(v readiness.Verdict) bool { return v.Agent == own.Agent }); j >= 0 {
			verdicts[i] = report.Verdicts[j]
		} else if (reported || c.complete) && (own.Cause == readiness.Settling || own.Cause == readiness.StaleReady) {
			verdicts[i] = readiness.Verdict{Agent: own.Agent, State: readiness.Ready, Runs: true, Since: own.Since}
		}
	}
	return verdicts
}

// blockers is the Tracker's, for needs that are Visible.
func (c *inspection) blockers(node *corev1.Node, needed needs.Needs) []readiness.Verdict {
	own := c.Tracker.Blockers(node, needed)
	if c.reports == nil || (needed.Daemon && readiness.NodeReadyCondition(node).Status != corev1.ConditionTrue) {
		// The view has the verdicts for ordinary pods, which wait for the node too.
		return own
	}
	var blockers []readiness.Verdict
	verdicts, indexed := c.verdicts(node.Name), needed.Agents.Without(c.Policy.AnyDriver())
	for agent := range indexed.Each() {
		if verdicts[agent].State != readiness.Ready {
			blockers = append(blockers, verdicts[agent])
		}
	}
	blockers = append(blockers, slices.DeleteFunc(own, c.isIndexed)...)
	for _, name := range c.reports[node.Name].Doubted {
		v := readiness.Verdict{State: readiness.Warming, Cause: readiness.StaleReady, Runs: true}
		if slices.Contains(needed.Drivers, name) {
			v.Agent, v.Detail = c.Policy.Names(c.Policy.AnyDriver())[0], name
		}
		for _, ds := range needed.DaemonSets {
			if ds.String() == name {
				v.Agent, v.DaemonSet = name, name
			}
		}
		if v.Agent != "" && !slices.ContainsFunc(blockers, func(b readiness.Verdict) bool { return cmp.Or(b.Detail, b.Agent) == name }) {
			blockers = append(blockers, v)
		}
	}
	return blockers
}

// isIndexed is false for a verdict that exists only because a pod asks: on an annotation's DaemonSet, or on a driver that no agent names.
func (c *inspection) isIndexed(v readiness.Verdict) bool {
	agent, configured := c.Policy.Index(v.Agent)
	return configured && !c.Policy.AnyDriver().Has(agent)
}
