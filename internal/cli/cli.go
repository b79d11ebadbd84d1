// Package cli is the root command of kubectl-daemongate. Each command has a package below.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/daemongate/daemongate/internal/cli/audit"
	"github.com/daemongate/daemongate/internal/cli/check"
	"github.com/daemongate/daemongate/internal/cli/explain"
	"github.com/daemongate/daemongate/internal/cli/initialize"
	"github.com/daemongate/daemongate/internal/cli/output"
	"github.com/daemongate/daemongate/internal/cli/override"
	"github.com/daemongate/daemongate/internal/cli/preflight"
	"github.com/daemongate/daemongate/internal/cli/report"
	"github.com/daemongate/daemongate/internal/cli/session"
	"github.com/daemongate/daemongate/internal/cli/status"
	"github.com/daemongate/daemongate/internal/version"
)

const exitFindings, exitError = 1, 2

// Main runs the program, and returns its exit code.
func Main(args []string) int {
	// Silence client-go's logs, since run prints each error itself. Collect garbage early, so that a survey does not double the heap.
	klog.SetLogger(logr.Discard())
	debug.SetGCPercent(50)
	if strings.HasPrefix(filepath.Base(args[0]), "kubectl_complete-") {
		// kubectl completes a plugin's arguments through a program of this name.
		args = slices.Insert(args, 1, cobra.ShellCompRequestCmd)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	return run(ctx, &session.Session{
		IOStreams: genericiooptions.IOStreams{In: os.Stdin, Out: os.Stdout, ErrOut: os.Stderr},
		Clock:     clock.RealClock{}, Kube: genericclioptions.NewConfigFlags(true),
	}, args[1:])
}

func run(ctx context.Context, sess *session.Session, args []string) int {
	root := newRootCommand(sess)
	root.SetArgs(args)
	err := root.ExecuteContext(ctx)
	output.Progress{To: sess.ErrOut}.Clear()
	switch {
	case err == nil:
		return 0
	case errors.Is(err, session.ErrFindings):
		return exitFindings
	}
	fmt.Fprintln(sess.ErrOut, "error:", output.Clean(strings.Join(strings.Fields(session.Advise(err)), " ")))
	return exitError
}

func newRootCommand(sess *session.Session) *cobra.Command {
	root := &cobra.Command{
		Use:         "kubectl-daemongate",
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl daemongate"},
		Short:       "See which pods wait for, or missed, a node agent",
		Long: `See which pods wait for, or missed, a node agent such as a CNI or a CSI driver.

Only open and close write. It uses the installed configuration, or the one in --config; with
neither it detects the known agents, so it works without daemongate too.

Exit status: 0 with nothing to report, 1 with findings, 2 after an error.`,
		Example: `  # Has any running pod started before an agent that it needs?
  kubectl daemongate audit -A

  # Why is this pod Pending?
  kubectl daemongate explain web-0 -n shop`,
		Version:      version.String(),
		SilenceUsage: true, SilenceErrors: true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			if allowed := formatsOf(cmd); sess.Format != "" && !slices.Contains(allowed, sess.Format) {
				return fmt.Errorf("unknown output format %q: use one of %s", sess.Format, strings.Join(allowed, ", "))
			}
			return nil
		},
	}
	root.SetVersionTemplate("{{.Version}}\n")
	flags := root.PersistentFlags()
	sess.Kube.AddFlags(flags)
	flags.StringVarP(&sess.Format, "output", "o", "", "Output format: json or yaml; status also has name, and report html")
	flags.StringVar(&sess.ConfigPath, "config", "", "A KubeSchedulerConfiguration, or the chart's values, to use instead of the installed one")
	flags.StringVar(&sess.SystemNamespace, "daemongate-namespace", "", "The namespace that daemongate is installed in; by default it is looked up")
	root.AddCommand(status.NewCommand(sess), explain.NewCommand(sess), audit.NewCommand(sess), preflight.NewCommand(sess), check.NewCommand(sess),
		report.NewCommand(sess), initialize.NewCommand(sess), override.NewOpenCommand(sess), override.NewCloseCommand(sess))
	root.SetOut(sess.Out)
	root.SetErr(sess.ErrOut)
	utilruntime.Must(root.RegisterFlagCompletionFunc("namespace", sess.CompleteNames("namespaces")))
	utilruntime.Must(root.RegisterFlagCompletionFunc("output", func(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
		return formatsOf(cmd), cobra.ShellCompDirectiveNoFileComp
	}))
	return root
}

func formatsOf(cmd *cobra.Command) []string {
	switch cmd.Name() {
	case "status":
		return []string{"json", "yaml", "name"}
	case "report":
		return []string{"json", "yaml", "html"}
	}
	return []string{"json", "yaml"}
}
