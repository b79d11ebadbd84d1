package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/pkg/apis/config"
	"github.com/daemongate/daemongate/pkg/cli/internal/workloads"
)

func (a *app) auditCommand() *cobra.Command {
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
		Args:              takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			r, err := a.audit(cmd.Context(), all)
			if err != nil {
				return err
			}
			if r.checkedNothing {
				return cmp.Or(a.print(r), errSeesNoAgent)
			}
			return a.conclude(r, len(r.Findings)+len(r.NoSandbox) > 0)
		},
	}
	cmd.Flags().BoolVarP(&all, "all-namespaces", "A", false, "Audit the pods of all namespaces")
	return cmd
}

func (a *app) audit(ctx context.Context, all bool) (*auditReport, error) {
	src, err := a.open(ctx)
	if err != nil {
		return nil, err
	}
	p, _ := src.profile(config.SchedulerName)
	cluster, err := a.survey(ctx, p)
	if err != nil {
		return nil, err
	}
	namespace := a.namespace
	if all {
		namespace = metav1.NamespaceAll
	} else if _, err := cluster.Resolver.Namespaces.Get(namespace); err != nil && cluster.CanRead("namespaces") {
		return nil, fmt.Errorf("there is no namespace %q; name one with -n, or use -A", namespace)
	}
	auditor := a.newAuditor(src, cluster)
	if err := auditor.read(ctx, namespace); err != nil {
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
	plan := planRestarts(r.Findings, func(w workloads.Ref) *workloads.Size { return workloads.SizeOf(ctx, a.client, w) }, a.command)
	r.Commands, r.RestartYourself = plan.commands, plan.manual
	r.origin, r.PodsChecked, r.checkedNothing = src.originWith(cluster), auditor.running, seesNoAgent(cluster)
	r.Agents = append([]string{}, p.Names(visibleAgents(cluster))...)
	return r, nil
}

// command is the start of one for the cluster that we were pointed at. With a verb, it is one of this program's.
func (a *app) command(verb string) string {
	words := []string{"kubectl"}
	flags := [][2]string{{"kubeconfig", *a.kube.KubeConfig}, {"context", *a.kube.Context}, {"cluster", *a.kube.ClusterName}, {"server", *a.kube.APIServer}}
	if verb != "" {
		words, flags = append(words, "daemongate", verb), append(flags, [2]string{"config", a.configPath})
	}
	for _, flag := range flags {
		if flag[1] != "" {
			words = append(words, "--"+flag[0]+"='"+strings.ReplaceAll(flag[1], "'", `'\''`)+"'")
		}
	}
	return strings.Join(words, " ")
}
