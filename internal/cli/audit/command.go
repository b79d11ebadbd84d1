// Package audit is the command that finds running pods which started before an agent that they need.
package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/internal/cli/session"
	"github.com/daemongate/daemongate/internal/cli/workloads"
)

// NewCommand returns the command audit.
func NewCommand(sess *session.Session) *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "List running pods that started before an agent that they need",
		Long: `List running pods that started before an agent that they need, and print the
commands that would restart just those. It works on a cluster without daemongate.

Where the timestamps cannot tell, as after an agent's restart, it says so apart
from the findings.`,
		Example: `  # The whole cluster, with the known agents detected
  kubectl daemongate audit -A

  # One namespace, for agents of your own
  kubectl daemongate audit -n shop --config daemongate.yaml`,
		Args:              session.Takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			r, err := audit(cmd.Context(), sess, all)
			if err != nil {
				return err
			}
			if r.checkedNothing {
				return cmp.Or(sess.Print(r), session.ErrSeesNoAgent)
			}
			return sess.Conclude(r, len(r.Findings)+len(r.NoSandbox) > 0)
		},
	}
	cmd.Flags().BoolVarP(&all, "all-namespaces", "A", false, "Audit the pods of all namespaces")
	return cmd
}

func audit(ctx context.Context, sess *session.Session, all bool) (*report, error) {
	src, cluster, err := sess.OpenAndSurvey(ctx)
	if err != nil {
		return nil, err
	}
	namespace := sess.Namespace
	if all {
		namespace = metav1.NamespaceAll
	} else if _, err := cluster.Resolver.Namespaces.Get(namespace); err != nil && cluster.CanRead("namespaces") {
		return nil, fmt.Errorf("there is no namespace %q; name one with -n, or use -A", namespace)
	}
	auditor := NewAuditor(sess, src, cluster)
	if err := auditor.Read(ctx, namespace); err != nil {
		return nil, err
	}
	if !all && !cluster.CanReadIn("pods", namespace) {
		return nil, fmt.Errorf("you may not list pods in namespace %q; name yours with -n, or ask your administrator for that right", namespace)
	}
	if all && auditor.running == 0 && !cluster.CanRead("pods") {
		return nil, errors.New("you may not list pods across namespaces; name yours with -n, or ask your administrator for that right")
	}
	if err := cluster.Finish(ctx); err != nil {
		return nil, err
	}
	r := auditor.judgeAll(ctx).report()
	plan := planRestarts(r.Findings, func(w workloads.Ref) *workloads.Size { return workloads.SizeOf(ctx, sess.Client, w) }, sess.Command)
	r.Commands, r.RestartYourself = plan.commands, plan.manual
	r.Origin, r.PodsChecked, r.checkedNothing = src.OriginWith(cluster), auditor.running, cluster.SeesNoAgent()
	r.Agents = append([]string{}, cluster.Policy.Names(cluster.VisibleAgents())...)
	return r, nil
}
