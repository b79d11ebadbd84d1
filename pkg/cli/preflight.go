package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/daemongate/daemongate/pkg/apis/config"
	"github.com/daemongate/daemongate/pkg/cli/internal/preflight"
)

type preflightOptions struct {
	selector       string
	taints, accept []string
}

func (a *app) preflightCommand() *cobra.Command {
	var o preflightOptions
	cmd := &cobra.Command{
		Use:   "preflight",
		Short: "Show whether the start-up taints of some nodes can go",
		Long: `Show whether the start-up taints of some nodes can go. A finding is a workload that would
be unprotected, or a missing safeguard, and comes with its cure. With none, the exit status is 0.`,
		Example: `  # One pool
  kubectl daemongate preflight --selector karpenter.sh/nodepool=default

  # A taint of your own, and the agent that takes its place
  kubectl daemongate preflight --taint example.com/not-tuned=tuned`,
		Args:              takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			r, err := a.preflight(cmd.Context(), o)
			if err != nil {
				return err
			}
			return a.conclude(r, !r.Safe)
		},
	}
	cmd.Flags().StringVarP(&o.selector, "selector", "l", "", "The nodes whose taints are to go; by default all")
	cmd.Flags().StringSliceVar(&o.taints, "taint", nil, "KEY or KEY=AGENT: a start-up taint that no node shows now, or whose agent is not known")
	cmd.Flags().StringSliceVar(&o.accept, "accept", nil, "The ID of a finding whose risk you accept")
	return cmd
}

type preflightReport struct {
	origin
	Safe bool `json:"safe"`
	preflight.Result
	Accepted []preflight.Finding `json:"accepted"`
}

func (a *app) preflight(ctx context.Context, o preflightOptions) (*preflightReport, error) {
	selector, err := labels.Parse(o.selector)
	if err != nil {
		return nil, fmt.Errorf("--selector: %w", err)
	}
	src, err := a.open(ctx)
	if err != nil {
		return nil, err
	}
	p, _ := src.profile(config.SchedulerName)
	cluster, err := a.survey(ctx, p)
	if err != nil {
		return nil, err
	}
	if gaps := cluster.Gaps(); len(gaps) > 0 {
		return nil, errors.New(gaps[0] + ", and preflight must see everything; ask your administrator for the ClusterRole daemongate-viewer")
	}
	leader := a.findLeader(ctx, src)
	result, err := preflight.Run(ctx, preflight.Input{
		Client: a.client, Cluster: cluster, Config: src.File, Selector: selector, NamedTaints: o.taints, Namespace: a.systemNamespace,
		Running: leader.state == running, SameArgs: !src.outdated && leader.view != nil && leader.view.Profiles[src.nameOf(p)].Args == p.Digest,
		ControllerRuns: func() bool {
			lease, _ := a.currentLease(ctx, a.systemNamespace, "daemongate-controller", src.LeaderElection().RetryPeriod.Duration)
			return lease != nil
		},
	})
	if err != nil {
		return nil, err
	}
	if src.Source != installed {
		result.Findings = slices.Insert(result.Findings, 0, preflight.Finding{
			ID: "NotInstalled", Kind: "NotInstalled", Problem: "This check did not go by an installed configuration.",
			Cure: "Install daemongate, and run preflight without --config.",
		})
	}
	r := &preflightReport{origin: src.originWith(cluster), Result: *result, Accepted: []preflight.Finding{}}
	r.Findings = []preflight.Finding{}
	for _, f := range result.Findings {
		if slices.Contains(o.accept, f.ID) {
			r.Accepted = append(r.Accepted, f)
		} else {
			r.Findings = append(r.Findings, f)
		}
	}
	for _, id := range o.accept {
		if !slices.ContainsFunc(r.Accepted, func(f preflight.Finding) bool { return f.ID == id }) {
			r.Warnings = append(r.Warnings, fmt.Sprintf("--accept %s matches no finding", id))
		}
	}
	r.Safe = len(r.Findings) == 0
	return r, nil
}

func (r *preflightReport) draw(s *screen) {
	checked := count(r.Nodes, "node") + " and " + count(r.Workloads, "workload")
	if r.Safe {
		s.line("The start-up taints can go. Checked " + checked + ".")
	} else {
		s.line(fmt.Sprintf("Keep the start-up taints: %s, among %s.", count(len(r.Findings), "finding"), checked))
	}
	var rows [][]string
	for _, taint := range r.Taints {
		rows = append(rows, []string{taint.Key, map[bool]string{true: taint.Agent, false: "<none>"}[taint.Covered], taint.SeenIn})
	}
	if len(rows) > 0 {
		s.table("TAINT|COVERED BY|SEEN IN", rows)
	} else {
		s.paragraph("No start-up taint shows now. One that is set in a node template is gone once its node is up: name it with --taint.")
	}
	for i, f := range r.Findings {
		if i == 0 || r.Findings[i-1].Cure != f.Cure {
			s.gap()
		}
		s.line(f.ID + ": " + f.Problem)
		if i == len(r.Findings)-1 || r.Findings[i+1].Cure != f.Cure {
			s.block("Cure: " + f.Cure)
		}
	}
	if !r.Safe {
		s.paragraph("To go on in spite of a finding, give its ID with --accept.")
	}
	for _, f := range r.Accepted {
		s.paragraph("Accepted " + f.ID + ": " + f.Problem)
	}
	if len(r.Notes) > 0 {
		s.paragraph("Note:")
		s.block(strings.Join(r.Notes, "\n"))
	}
}
