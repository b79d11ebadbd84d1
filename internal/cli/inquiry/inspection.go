package inquiry

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/cli/output"
	"github.com/daemongate/daemongate/internal/cli/session"
	"github.com/daemongate/daemongate/internal/install/overrides"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/survey"
)

// Inspection is a survey, corrected by the leader's view. The leader knows of reboots and of an agent's past, and uses one clock.
// The surveyed objects may be newer, so a failure in them counts too.
type Inspection struct {
	*survey.Survey
	Leader *session.Leader
	// Overrides are empty if the user may not read them.
	Overrides overrides.Contents
	// WaitedForLease is the time that Finish spent idle.
	WaitedForLease time.Duration
	// reports are the leader's, by node name, and nil without a view. If complete is set, the leader sees no unready agent on other nodes.
	reports  map[string]readiness.NodeReport
	complete bool

	draResources sets.Set[corev1.ResourceName]
}

// VerdictSource is the part of a report that says where its verdicts come from.
type VerdictSource struct {
	// VerdictsFrom is "leader" or "timestamps", and NoViewBecause says why it is the latter.
	VerdictsFrom  string `json:"verdictsFrom"`
	NoViewBecause string `json:"noViewBecause,omitempty"`
}

// Draw prints a note if the verdicts come from timestamps, and not from the leader.
func (v VerdictSource) Draw(s *output.Screen) {
	if v.NoViewBecause != "" {
		s.Paragraph("This goes by the objects' timestamps, which can miss a reboot: " + v.NoViewBecause + ".")
	}
}

// Inspect begins a survey for the profile of that name.
func Inspect(ctx context.Context, sess *session.Session, src *session.Source, schedulerName string) (*Inspection, error) {
	p, _ := src.Profile(schedulerName)
	cluster, err := sess.Survey(ctx, p)
	return &Inspection{Survey: cluster}, err
}

// Finish ends the survey, and then reads the leader's view. That order keeps the view from being much older than the objects.
func (c *Inspection) Finish(ctx context.Context, sess *session.Session, src *session.Source) error {
	var err error
	// A user who may not read the overrides still gets an answer.
	if c.Overrides, err = sess.Overrides(ctx, src); err != nil && !apierrors.IsForbidden(err) {
		return fmt.Errorf("reading the overrides: %w", err)
	}
	c.Tracker.SetOverrides(c.Overrides.Overrides)
	if err := c.Survey.Finish(ctx); err != nil {
		return err
	}
	c.draResources = readDRAResources(ctx, sess.Client)
	began := sess.Clock.Now()
	c.Leader = sess.FindLeader(ctx, src)
	c.WaitedForLease = sess.Clock.Since(began)
	if c.Leader.View == nil {
		return nil
	}
	profile := c.Leader.View.Profiles[src.NameOf(c.Policy)]
	if profile.Args != c.Policy.Digest {
		c.Leader.NoView = "the leader runs with another configuration"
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

// HasView reports whether the leader's view could be used.
func (c *Inspection) HasView() bool { return c.reports != nil }

// Source says where the verdicts come from.
func (c *Inspection) Source() VerdictSource {
	switch {
	case c.reports == nil:
		return VerdictSource{"timestamps", c.Leader.NoView}
	case !c.complete:
		return VerdictSource{"timestamps", "the leader's view has no room for all unready nodes"}
	}
	return VerdictSource{VerdictsFrom: "leader"}
}

// Verdicts returns a node's verdicts by the agent's index, corrected by the leader's view.
func (c *Inspection) Verdicts(node string) []readiness.Verdict {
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

// blockers returns the verdicts that close the node to a pod with these needs. Pass the needs through Survey.Visible first.
func (c *Inspection) blockers(node *corev1.Node, needed needs.Needs) []readiness.Verdict {
	own := c.Tracker.Blockers(node, needed)
	if c.reports == nil || (needed.Daemon && kube.NodeReadyCondition(node).Status != corev1.ConditionTrue) {
		// The view's verdicts are for ordinary pods, which also wait for the node to be Ready. A DaemonSet's pod does not.
		return own
	}
	var blockers []readiness.Verdict
	verdicts, indexed := c.Verdicts(node.Name), needed.Agents.Without(c.Policy.AnyDriver()).Without(c.Policy.Inferred())
	for agent := range indexed.Each() {
		if verdicts[agent].State != readiness.Ready {
			blockers = append(blockers, verdicts[agent])
		}
	}
	blockers = append(blockers, slices.DeleteFunc(own, c.isIndexed)...)
	for _, guess := range needed.Guesses {
		// The leader may know more about an inferred agent's DaemonSet, such as that a device plugin has been Ready.
		v := verdicts[guess.Agent]
		if v.DaemonSet == guess.DaemonSet.String() && v.State != readiness.Ready && !slices.ContainsFunc(blockers, func(b readiness.Verdict) bool { return b.DaemonSet == v.DaemonSet }) {
			blockers = append(blockers, v)
		}
	}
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

// isIndexed reports whether this verdict is the same for every pod. It is false for a DaemonSet that an annotation names,
// an inferred agent, and a CSI driver that no agent names.
func (c *Inspection) isIndexed(v readiness.Verdict) bool {
	agent, configured := c.Policy.Index(v.Agent)
	return configured && !c.Policy.AnyDriver().Union(c.Policy.Inferred()).Has(agent)
}
