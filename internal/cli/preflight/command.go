package preflight

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/daemongate/daemongate/internal/cli/output"
	"github.com/daemongate/daemongate/internal/cli/session"
)

type options struct {
	selector       string
	taints, accept []string
}

// NewCommand returns the command preflight.
func NewCommand(sess *session.Session) *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "preflight",
		Short: "Show whether the start-up taints of some nodes can go",
		Long: `Show whether the start-up taints of some nodes can go. A finding is a workload that would
be unprotected, or a missing safeguard, and comes with its cure. With none, the exit status is 0.`,
		Example: `  # One pool
  kubectl daemongate preflight --selector karpenter.sh/nodepool=default

  # Accept every ungated workload in one namespace
  kubectl daemongate preflight --accept 'Ungated/kube-system/*'

  # A taint of your own, and the agent that takes its place
  kubectl daemongate preflight --taint example.com/not-tuned=tuned`,
		Args:              session.Takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			r, err := preflight(cmd.Context(), sess, o)
			if err != nil {
				return err
			}
			return sess.Conclude(r, !r.Safe)
		},
	}
	cmd.Flags().StringVarP(&o.selector, "selector", "l", "", "The nodes whose taints are to go; by default all")
	cmd.Flags().StringSliceVar(&o.taints, "taint", nil, "KEY or KEY=AGENT: a start-up taint that no node shows now, or whose agent is not known")
	cmd.Flags().StringSliceVar(&o.accept, "accept", nil, "The ID of a finding whose risk you accept; * stands for any text")
	return cmd
}

type report struct {
	session.Origin
	Safe bool `json:"safe"`
	Result
	Accepted []Finding `json:"accepted"`
}

func preflight(ctx context.Context, sess *session.Session, o options) (*report, error) {
	selector, err := labels.Parse(o.selector)
	if err != nil {
		return nil, fmt.Errorf("--selector: %w", err)
	}
	src, cluster, err := sess.OpenAndSurvey(ctx)
	if err != nil {
		return nil, err
	}
	if gaps := cluster.Gaps(); len(gaps) > 0 {
		return nil, errors.New(gaps[0] + ", and preflight must see everything; ask your administrator for the ClusterRole daemongate-viewer")
	}
	leader := sess.FindLeader(ctx, src)
	result, err := run(ctx, Input{
		Client: sess.Client, Cluster: cluster, Config: src.File, Selector: selector, NamedTaints: o.taints, Namespace: sess.SystemNamespace,
		Running: leader.State == session.Running, SameArgs: !src.Outdated && leader.View != nil && leader.View.Profiles[src.NameOf(cluster.Policy)].Args == cluster.Policy.Digest,
		Support:        leader.Support(),
		ControllerRuns: sync.OnceValue(func() bool { return sess.ControllerRuns(ctx, src) }),
	})
	if err != nil {
		return nil, err
	}
	if !src.IsInstalled() {
		result.Findings = slices.Insert(result.Findings, 0, Finding{
			ID: "NotInstalled", Kind: "NotInstalled", Problem: "This check did not go by an installed configuration.",
			Cure: "Install daemongate, and run preflight without --config.",
		})
	}
	r := &report{Origin: src.OriginWith(cluster), Result: *result, Accepted: []Finding{}}
	r.Findings = []Finding{}
	for _, f := range result.Findings {
		if slices.ContainsFunc(o.accept, f.matches) {
			r.Accepted = append(r.Accepted, f)
		} else {
			r.Findings = append(r.Findings, f)
		}
	}
	for _, pattern := range o.accept {
		if !slices.ContainsFunc(r.Accepted, func(f Finding) bool { return f.matches(pattern) }) {
			r.Warnings = append(r.Warnings, fmt.Sprintf("--accept %s matches no finding", pattern))
		}
	}
	r.Safe = len(r.Findings) == 0
	return r, nil
}

// matches reports whether the pattern covers the whole ID. Its * also spans slashes.
func (f Finding) matches(pattern string) bool {
	matched, _ := regexp.MatchString("^"+strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*")+"$", f.ID)
	return matched
}

func (r *report) Draw(s *output.Screen) {
	checked := output.Count(r.Nodes, "node")
	if len(r.EmptyPools) > 0 {
		checked += ", " + output.Count(len(r.EmptyPools), "empty NodePool")
	}
	checked += " and " + output.Count(r.Workloads, "workload")
	if r.Safe {
		s.Line("The start-up taints can go. Checked " + checked + ".")
	} else {
		s.Line(fmt.Sprintf("Keep the start-up taints: %s, among %s.", output.Count(len(r.Findings), "finding"), checked))
	}
	var rows [][]string
	for _, taint := range r.Taints {
		rows = append(rows, []string{taint.Key, map[bool]string{true: taint.Agent, false: "<none>"}[taint.Covered], taint.SeenIn})
	}
	if len(rows) > 0 {
		s.Table("TAINT|COVERED BY|SEEN IN", rows)
	} else {
		s.Paragraph("No start-up taint shows now. One that is set in a node template is gone once its node is up: name it with --taint.")
	}
	for i, f := range r.Findings {
		if i == 0 || r.Findings[i-1].Cure != f.Cure {
			s.Gap()
		}
		s.Line(f.ID + ": " + f.Problem)
		if i == len(r.Findings)-1 || r.Findings[i+1].Cure != f.Cure {
			s.Block("Cure: " + f.Cure)
		}
	}
	if !r.Safe {
		s.Paragraph("To go on in spite of a finding, give its ID, or a pattern with *, to --accept.")
	}
	for _, f := range r.Accepted {
		s.Paragraph("Accepted " + f.ID + ": " + f.Problem)
	}
	if len(r.Notes) > 0 {
		s.Paragraph("Note:")
		s.Block(strings.Join(r.Notes, "\n"))
	}
}
