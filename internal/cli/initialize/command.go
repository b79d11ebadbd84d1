// Package initialize is the command init, which prints the chart's values for a cluster.
package initialize

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/daemongate/daemongate/internal/cli/output"
	"github.com/daemongate/daemongate/internal/cli/session"
)

// NewCommand returns the command init.
func NewCommand(sess *session.Session) *cobra.Command {
	var namedTaints []string
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Print the chart's values for this cluster",
		Long: `Print the chart's values for this cluster, with a comment on each choice. It needs no
install, and turns on nothing that deletes or evicts.`,
		Example: `  kubectl daemongate init > values.yaml

  # With a start-up taint of your own, which running nodes no longer show
  kubectl daemongate init --taint example.com/not-tuned`,
		Args:              session.Takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return printValues(cmd.Context(), sess, namedTaints)
		},
	}
	cmd.Flags().StringSliceVar(&namedTaints, "taint", nil, "KEY or KEY=AGENT: a start-up taint that no node shows now")
	return cmd
}

func printValues(ctx context.Context, sess *session.Session, namedTaints []string) error {
	if sess.ConfigPath != "" {
		return errors.New("init starts from the defaults, and takes no --config; to see what a file leaves out, run: kubectl daemongate check --live FILE")
	}
	found, err := readCluster(ctx, sess, namedTaints)
	if err != nil {
		return err
	}
	values := valuesFor(found)
	if _, err := session.ParseConfig([]byte(values)); err != nil {
		return fmt.Errorf("the values for this cluster would not load: %w; write them by hand, from what `kubectl daemongate check --live` shows", err)
	}
	if sess.Format == "json" {
		data, err := yaml.YAMLToJSON([]byte(values))
		if err != nil {
			return err
		}
		values = string(data) + "\n"
	}
	output.Progress{To: sess.ErrOut}.Clear()
	if _, err := sess.FindConfigMap(ctx); err == nil {
		sess.Warn("daemongate is already installed, and these values start from the defaults: merge them with those of `helm get values`")
	}
	_, err = io.WriteString(sess.Out, values)
	return err
}
