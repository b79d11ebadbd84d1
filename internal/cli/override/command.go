// Package override is the commands open and close, the only ones that write.
package override

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"

	"github.com/daemongate/daemongate/internal/cli/session"
	"github.com/daemongate/daemongate/internal/install/overrides"
	"github.com/daemongate/daemongate/internal/policy"
)

// selectionFlags are what both commands take.
type selectionFlags struct {
	overrides.Selection
	allAgents bool
}

func (f *selectionFlags) addTo(cmd *cobra.Command, sess *session.Session) {
	flags := cmd.Flags()
	flags.StringVar(&f.Agent, "agent", "", "An agent's name, or NAMESPACE/NAME of a DaemonSet")
	flags.BoolVar(&f.allAgents, "all-agents", false, "Every agent")
	flags.StringVar(&f.Node, "node", "", "Only this node")
	flags.StringVarP(&f.Selector, "selector", "l", "", "Only the nodes with these labels")
	cmd.MarkFlagsOneRequired("agent", "all-agents")
	cmd.MarkFlagsMutuallyExclusive("agent", "all-agents")
	cmd.MarkFlagsMutuallyExclusive("node", "selector")
	utilruntime.Must(cmd.RegisterFlagCompletionFunc("node", sess.CompleteNames("nodes")))
}

// selection validates the flags, and returns them in the normalized form that is stored.
func (f *selectionFlags) selection(cmd *cobra.Command) (overrides.Selection, error) {
	f.Node = strings.TrimPrefix(f.Node, "node/")
	for _, name := range []string{"agent", "node", "selector"} {
		// An unset shell variable must not choose every node.
		if flag := cmd.Flag(name); flag.Changed && strings.TrimSpace(flag.Value.String()) == "" {
			return overrides.Selection{}, fmt.Errorf("--%s is empty; leave it out if you mean all", name)
		}
	}
	selector, err := labels.Parse(f.Selector)
	if err != nil {
		return overrides.Selection{}, fmt.Errorf("--selector: %w", err)
	}
	return overrides.Selection{Agent: cmp.Or(f.Agent, policy.AllAgents), Node: f.Node, Selector: selector.String()}, nil
}

// NewOpenCommand returns the command open.
func NewOpenCommand(sess *session.Session) *cobra.Command {
	var f selectionFlags
	var lasts time.Duration
	var reason string
	cmd := &cobra.Command{
		Use:   "open (--agent NAME | --all-agents) [--node NAME | --selector S] --for DURATION --reason TEXT",
		Short: "In an emergency, let pods use nodes although an agent is not ready",
		Long: `Let nodes fail open for an agent, at once, for up to 24 hours. A pod still prefers a node whose agents are ready.
It writes only to the ConfigMap daemongate-overrides.`,
		Example: `  # A bad rollout has closed every node
  kubectl daemongate open --agent istio-cni --for 1h --reason "INC-42: its probe is broken"`,
		Args: session.Takes(0, 0), DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			selection, err := f.selection(cmd)
			switch {
			case err != nil:
				return err
			case lasts < time.Second || lasts > overrides.Longest:
				return errors.New("--for must be from 1s to 24h")
			case strings.TrimSpace(reason) == "" || utf8.RuneCountInString(reason) > longestReason:
				return fmt.Errorf("--reason must say why, in up to %d characters", longestReason)
			}
			now := metav1.NewTime(sess.Clock.Now()).Rfc3339Copy()
			return open(cmd.Context(), sess, overrides.Entry{Selection: selection, Since: now, Until: metav1.NewTime(now.Add(lasts)).Rfc3339Copy(), Reason: reason})
		},
	}
	f.addTo(cmd, sess)
	cmd.Flags().DurationVar(&lasts, "for", 0, "How long it lasts, such as 30m")
	cmd.Flags().StringVar(&reason, "reason", "", "Why, for status and the events")
	return cmd
}

const longestReason = 300

// NewCloseCommand returns the command close.
func NewCloseCommand(sess *session.Session) *cobra.Command {
	var f selectionFlags
	cmd := &cobra.Command{
		Use:   "close (--agent NAME | --all-agents) [--node NAME | --selector S]",
		Short: "End overrides early",
		Long:  "End the overrides that open has set. With neither --node nor --selector it ends the agent's on all nodes. A bare --all-agents also deletes invalid entries.",
		Example: `  # The agent works again
  kubectl daemongate close --agent istio-cni`,
		Args: session.Takes(0, 0), DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, _ []string) error {
			selection, err := f.selection(cmd)
			if err != nil {
				return err
			}
			return closeOverrides(cmd.Context(), sess, selection)
		},
	}
	f.addTo(cmd, sess)
	return cmd
}
