// Package report is the command that shows how a cluster's nodes start, and what that costs.
//
// It lists the pods once, through audit's Auditor. It then times each DaemonSet on each node (nodes.go), sums those times up
// by pool (pools.go), counts the audit's findings (early.go), and estimates what daemongate would save (estimates.go).
package report

import (
	"context"
	"fmt"
	"runtime/debug"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/internal/cli/audit"
	"github.com/daemongate/daemongate/internal/cli/session"
	"github.com/daemongate/daemongate/internal/survey"
)

// NewCommand returns the command report.
func NewCommand(sess *session.Session) *cobra.Command {
	return &cobra.Command{
		Use:   "report",
		Short: "Show how this cluster's nodes start, and what that costs",
		Long: `Show how long each DaemonSet takes to turn Ready on a new node, how many pods
started before an agent that they need, and what daemongate would save. It works
on a cluster without daemongate.

It counts only what timestamps prove, and says how many nodes it left out.`,
		Example: `  # In the terminal
  kubectl daemongate report

  # As one page to send to your team
  kubectl daemongate report -o html > report.html`,
		Args:              session.Takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			r, err := read(cmd.Context(), sess)
			if err != nil {
				return err
			}
			return sess.Print(r)
		},
	}
}

func read(ctx context.Context, sess *session.Session) (*report, error) {
	// report keeps more of each pod than audit does, so collect garbage sooner to use no more memory than audit.
	defer debug.SetGCPercent(debug.SetGCPercent(40))
	src, cluster, err := sess.OpenAndSurvey(ctx)
	if err != nil {
		return nil, err
	}
	if err := checkRights(cluster); err != nil {
		return nil, err
	}
	pods, auditor := newPodLog(cluster.Nodes), audit.NewAuditor(sess, src, cluster)
	auditor.Observe = pods.add
	if err := auditor.Read(ctx, metav1.NamespaceAll); err != nil {
		return nil, err
	}
	if err := checkRights(cluster); err != nil {
		return nil, err
	}
	if err := cluster.Finish(ctx); err != nil {
		return nil, err
	}
	// Take the outcome first, so that the Auditor's pods can be freed before the nodes are timed.
	outcome := auditor.Outcome(ctx)
	nodes, err := timeNodes(cluster, pods.neededByAny())
	if err != nil {
		return nil, err
	}
	r := &report{Origin: src.OriginWith(cluster), Time: metav1.NewTime(sess.Clock.Now())}
	r.addNodes(nodes)
	r.EarlyPods = countEarly(outcome, nodes)
	r.Estimates = estimate(cluster, nodes, pods.byNode)
	return r, nil
}

// checkRights fails unless the user may list nodes, DaemonSets and pods across the cluster. Figures from partial lists would mislead.
func checkRights(cluster *survey.Survey) error {
	for _, resource := range []string{"nodes", "daemonsets", "pods"} {
		if !cluster.CanRead(resource) {
			return fmt.Errorf("you may not list %s across the cluster; ask your administrator for that right, or use audit -n for one namespace", resource)
		}
	}
	return nil
}
