// Package controller is daemongate-controller: the parts of daemongate that need
// more than a scheduler's rights. It judges agents as the scheduler does, from the same file.
package controller

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/component-base/cli"
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // client and leader election metrics

	"github.com/daemongate/daemongate/internal/install"
	"github.com/daemongate/daemongate/internal/install/accepted"
	"github.com/daemongate/daemongate/internal/version"
)

const name = install.ControllerName

type options struct {
	config, kubeconfig, address string
	namespace, pod              string
	brake, replace, dryRun      bool
	repair, placeholders        bool
}

// Main runs the controller, and returns its exit code.
func Main() int {
	var o options
	cmd := &cobra.Command{
		Use: name,
		Long: `Reports the pods that came back from a reboot ahead of an agent. With flags it also evicts them, keeps
Karpenter and Cluster Autoscaler from relying on a node whose agents are not ready, and replaces new nodes whose agent never came up.`,
		Version: version.String(),
		Args:    cobra.NoArgs, SilenceUsage: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := o.validate(); err != nil {
				return err
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
			defer stop()
			choice, err := (&accepted.Candidate{Path: o.config, Kubeconfig: o.kubeconfig}).Choose(ctx)
			if err != nil {
				return err
			}
			connection, err := clientcmd.BuildConfigFromFlags("", o.kubeconfig)
			if err != nil {
				return fmt.Errorf("no cluster to connect to: outside one, give --kubeconfig: %w", err)
			}
			return run(ctx, o, choice.File, connection)
		},
	}
	cmd.SetVersionTemplate("{{.Version}}\n")
	flags := cmd.Flags()
	flags.StringVar(&o.config, "config", "", "The scheduler's KubeSchedulerConfiguration")
	flags.StringVar(&o.kubeconfig, "kubeconfig", "", "For running outside a cluster")
	flags.StringVar(&o.address, "listen", ":8080", "Where to serve /livez, /readyz and /metrics, over HTTP")
	flags.StringVar(&o.namespace, "namespace", "daemongate-system", "The namespace of this pod, its Lease and its ConfigMap")
	flags.StringVar(&o.pod, "pod-name", "", "The name of this pod")
	flags.BoolVar(&o.brake, "karpenter-brake", false, "Tell the chart's admission policy which nodes Karpenter may mark initialized")
	flags.BoolVar(&o.replace, "karpenter-replace-stuck-nodes", false, "Delete the NodeClaim of a new node whose agent never came up")
	flags.BoolVar(&o.dryRun, "karpenter-dry-run", false, "Only report which NodeClaims would be deleted")
	flags.BoolVar(&o.placeholders, "cluster-autoscaler-placeholders", false, "Make closed nodes look full to Cluster Autoscaler")
	flags.BoolVar(&o.repair, "repair", false, "Evict the pods that came back from a reboot ahead of an agent with repair")
	if err := cli.RunNoErrOutput(cmd); err != nil {
		fmt.Fprintln(os.Stderr, "Error:", err)
		return 1
	}
	return 0
}

func (o options) validate() error {
	switch {
	case o.config == "":
		return errors.New("give --config: the controller must judge agents by the same file as the scheduler")
	case o.pod == "":
		return errors.New("give --pod-name: it names this replica in the Lease, and the brake reads that pod's status")
	}
	return nil
}
