// Package check is the command that validates a configuration.
package check

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/daemongate/daemongate/internal/cli/session"
	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/config/chartvalues"
	"github.com/daemongate/daemongate/internal/config/configfile"
	"github.com/daemongate/daemongate/internal/config/yamlfile"
	"github.com/daemongate/daemongate/internal/policy/gaps"
	"github.com/daemongate/daemongate/internal/readiness"
)

// NewCommand returns the command check.
func NewCommand(sess *session.Session) *cobra.Command {
	var live bool
	cmd := &cobra.Command{
		Use:   "check [FILE]",
		Short: "Validate a configuration",
		Long: `Validate a KubeSchedulerConfiguration, the chart's values or its ConfigMap, with the scheduler's
own errors and no cluster. With no FILE it takes the installed configuration, or with
--live the default args if daemongate is not installed.
A fault is a finding. So is, with --live, a required agent that matches nothing.`,
		Example: `  # Before an upgrade, with the new version of this program
  kubectl daemongate check --live values.yaml

  # What does each installed agent match, and what is left out?
  kubectl daemongate check --live

  # From standard input
  helm get values daemongate -n daemongate-system | kubectl daemongate check -`,
		Args: session.Takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			r, err := check(cmd.Context(), sess, cmp.Or(append(args, sess.ConfigPath)...), live)
			if err != nil {
				return err
			}
			return sess.Conclude(r, !r.Valid || r.missing)
		},
	}
	cmd.Flags().BoolVar(&live, "live", false, "Also show what each agent matches in the cluster")
	return cmd
}

// readStdin reads standard input, but stops on Ctrl-C, which a plain read would not.
func readStdin(ctx context.Context, stdin io.Reader) ([]byte, error) {
	var data []byte
	done := make(chan error, 1)
	go func() {
		var err error
		data, err = io.ReadAll(io.LimitReader(stdin, yamlfile.MaxSize+1))
		done <- err
	}()
	select {
	case err := <-done:
		return data, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func readToCheck(ctx context.Context, sess *session.Session, path string) ([]byte, error) {
	switch path {
	case "-":
		return readStdin(ctx, sess.In)
	case "":
		if err := sess.Connect(); err != nil {
			return nil, err
		}
		configMap, err := sess.FindConfigMap(ctx)
		if err != nil {
			return nil, err
		}
		return []byte(configMap.Data[chartvalues.ConfigKey]), nil
	}
	return yamlfile.Read(path)
}

func check(ctx context.Context, sess *session.Session, path string, live bool) (*report, error) {
	r := &report{Errors: []string{}, Warnings: []string{}, Agents: []checkedAgent{}, live: live}
	data, err := readToCheck(ctx, sess, path)
	if live && apierrors.IsNotFound(err) {
		// Empty values stand for a default install.
		data, r.Defaults = []byte("{}"), true
	} else if err != nil {
		return nil, fmt.Errorf("%w; give the path of a KubeSchedulerConfiguration, or of the chart's values", err)
	}
	file, err := session.ParseConfig(data)
	r.Valid = err == nil
	if !r.Valid {
		r.Errors = strings.Split(err.Error(), "\n")
		return r, nil
	}
	if len(file.Profiles) == 0 {
		r.Warnings = append(r.Warnings, "no profile enables "+config.PluginName+", so no pod is gated")
	}
	for _, name := range file.ForeignPlugins() {
		r.Warnings = append(r.Warnings, fmt.Sprintf("plugin %q is not one of the default ones: only a build that has it will start", name))
	}
	for _, profile := range file.Profiles {
		first := len(r.Agents)
		r.Warnings = append(r.Warnings, profile.Policy.Warnings...)
		for _, agent := range profile.Policy.Agents {
			r.Agents = append(r.Agents, checkedAgent{
				Profile: profile.SchedulerName, Name: agent.Name, Optional: agent.Optional, Wanted: agent.Wanted(), CSIDriver: agent.CSIDriver, detected: agent.Detected,
				Inferred: agent.Rule != "",
			})
		}
		if live {
			if err := checkLive(ctx, sess, r, profile, r.Agents[first:]); err != nil {
				return nil, err
			}
		}
	}
	return r, nil
}

func checkLive(ctx context.Context, sess *session.Session, r *report, profile configfile.Profile, agents []checkedAgent) error {
	if err := sess.Connect(); err != nil {
		return err
	}
	cluster, err := sess.Survey(ctx, profile.Policy)
	if err == nil {
		err = cluster.Finish(ctx)
	}
	if err != nil {
		return err
	}
	if cluster.SeesNoAgent() {
		return session.ErrSeesNoAgent
	}
	r.Warnings = append(r.Warnings, cluster.Gaps()...)
	r.LeftOut = append(r.LeftOut, gaps.Find(profile.Policy, cluster.Resolver.DaemonSets, cluster.Tracker)...)
	for i, s := range cluster.Tracker.Summaries() {
		if cluster.Hidden().Has(i) {
			continue
		}
		agent := &agents[i]
		agent.Live = &liveAgent{DaemonSets: append([]string{}, s.DaemonSets...)}
		if profile.Policy.Runtime().Has(i) {
			agent.Live.Handlers = cluster.Tracker.Handlers()
		} else if s.Installed {
			agent.Live.ReadyNodes = s.Nodes[readiness.Ready]
		}
		if why := cluster.MatchesNothing(i); why != "" {
			r.missing = r.missing || !profile.Policy.Agents[i].AllowMissing
			r.Warnings = append(r.Warnings, why)
		} else if s.Installed && len(s.DaemonSets) > 0 && !s.Runs && len(cluster.Nodes) > 0 && !agent.detected {
			r.Warnings = append(r.Warnings, fmt.Sprintf("agent %s runs on no node", s.Agent))
		} else if !s.Installed && !agent.detected && !agent.Inferred {
			r.Warnings = append(r.Warnings, fmt.Sprintf("optional agent %s matches nothing: it looks for %s", s.Agent, agent.Wanted))
		}
	}
	return nil
}
