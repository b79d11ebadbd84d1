package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/daemongate/daemongate/internal/gaps"
	"github.com/daemongate/daemongate/internal/yamlfile"
	"github.com/daemongate/daemongate/pkg/apis/config"
	"github.com/daemongate/daemongate/pkg/cli/internal/chartvalues"
	"github.com/daemongate/daemongate/pkg/configfile"
	"github.com/daemongate/daemongate/pkg/readiness"
)

func (a *app) checkCommand() *cobra.Command {
	var live bool
	cmd := &cobra.Command{
		Use:   "check [FILE]",
		Short: "Validate a configuration",
		Long: `Validate a KubeSchedulerConfiguration, the chart's values or its ConfigMap, with the scheduler's
own errors and no cluster. With no FILE it takes the installed configuration.
A fault is a finding. So is, with --live, a required agent that matches nothing.`,
		Example: `  # Before an upgrade, with the new version of this program
  kubectl daemongate check --live values.yaml

  # What does each installed agent match, and what is left out?
  kubectl daemongate check --live

  # From standard input
  helm get values daemongate -n daemongate-system | kubectl daemongate check -`,
		Args: takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			r, err := a.check(cmd.Context(), cmp.Or(append(args, a.configPath)...), live)
			if err != nil {
				return err
			}
			return a.conclude(r, !r.Valid || r.missing)
		},
	}
	cmd.Flags().BoolVar(&live, "live", false, "Also show what each agent matches in the cluster")
	return cmd
}

type checkReport struct {
	Valid    bool           `json:"valid"`
	Errors   []string       `json:"errors"`
	Warnings []string       `json:"warnings"`
	Agents   []checkedAgent `json:"agents"`
	// LeftOut are found with --live.
	LeftOut []gaps.Gap `json:"leftOut,omitempty"`

	live, missing bool
}

type checkedAgent struct {
	Profile   string `json:"profile"`
	Name      string `json:"name"`
	Optional  bool   `json:"optional"`
	Wanted    string `json:"wanted,omitempty"`
	CSIDriver string `json:"csiDriver,omitempty"`
	// Live is there with --live, for an agent that the user may see.
	Live *liveAgent `json:"live,omitempty"`

	detected bool
}

type liveAgent struct {
	DaemonSets []string `json:"daemonSets"`
	ReadyNodes int      `json:"readyNodes"`
}

// readStdin gives way to Ctrl-C, which a plain read would not.
func readStdin(ctx context.Context) ([]byte, error) {
	var data []byte
	done := make(chan error, 1)
	go func() {
		var err error
		data, err = io.ReadAll(io.LimitReader(os.Stdin, yamlfile.MaxSize+1))
		done <- err
	}()
	select {
	case err := <-done:
		return data, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (a *app) readToCheck(ctx context.Context, path string) ([]byte, error) {
	switch path {
	case "-":
		return readStdin(ctx)
	case "":
		if err := a.connect(); err != nil {
			return nil, err
		}
		configMap, err := a.findConfigMap(ctx)
		if err != nil {
			return nil, err
		}
		return []byte(configMap.Data[chartvalues.ConfigKey]), nil
	}
	return yamlfile.Read(path)
}

func (a *app) check(ctx context.Context, path string, live bool) (*checkReport, error) {
	data, err := a.readToCheck(ctx, path)
	if err != nil {
		return nil, fmt.Errorf("%w; give the path of a KubeSchedulerConfiguration, or of the chart's values", err)
	}
	r := &checkReport{Errors: []string{}, Warnings: []string{}, Agents: []checkedAgent{}, live: live}
	file, err := parseConfig(data)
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
			})
		}
		if live {
			if err := a.checkLive(ctx, r, profile, r.Agents[first:]); err != nil {
				return nil, err
			}
		}
	}
	return r, nil
}

func (a *app) checkLive(ctx context.Context, r *checkReport, profile configfile.Profile, agents []checkedAgent) error {
	if err := a.connect(); err != nil {
		return err
	}
	cluster, err := a.survey(ctx, profile.Policy)
	if err == nil {
		err = cluster.Finish(ctx)
	}
	if err != nil {
		return err
	}
	if seesNoAgent(cluster) {
		return errSeesNoAgent
	}
	r.Warnings = append(r.Warnings, cluster.Gaps()...)
	r.LeftOut = append(r.LeftOut, gaps.Find(profile.Policy, cluster.Resolver.DaemonSets, cluster.Tracker)...)
	for i, s := range cluster.Tracker.Summaries() {
		if cluster.Hidden().Has(i) {
			continue
		}
		agent := &agents[i]
		agent.Live = &liveAgent{DaemonSets: append([]string{}, s.DaemonSets...)}
		if s.Installed {
			agent.Live.ReadyNodes = s.Nodes[readiness.Ready]
		}
		if why := cluster.MatchesNothing(i); why != "" {
			r.missing = r.missing || !profile.Policy.Agents[i].AllowMissing
			r.Warnings = append(r.Warnings, why)
		} else if !s.Installed && !agent.detected {
			r.Warnings = append(r.Warnings, fmt.Sprintf("optional agent %s matches nothing: it looks for %s", s.Agent, agent.Wanted))
		}
	}
	return nil
}

func (r *checkReport) warnings() []string { return r.Warnings }

func (r *checkReport) draw(s *screen) {
	if !r.Valid {
		s.line("The configuration is not valid:")
		for _, fault := range r.Errors {
			s.line("  " + fault)
		}
		return
	}
	s.line("The configuration is valid.")
	header, rows, unused := "PROFILE|AGENT|OPTIONAL|CSI DRIVER|LOOKS FOR", [][]string(nil), []string(nil)
	for _, agent := range r.Agents {
		row := []string{agent.Profile, agent.Name, strconv.FormatBool(agent.Optional), cmp.Or(agent.CSIDriver, "-")}
		switch {
		case agent.detected && agent.Wanted != "" && (agent.Live == nil || len(agent.Live.DaemonSets) == 0):
			unused = append(unused, agent.Name)
			continue
		case !r.live:
			row = append(row, cmp.Or(agent.Wanted, "-"))
		case agent.Live == nil:
			row = append(row, "?", "?")
		case agent.CSIDriver == config.AnyDriver:
			row = append(row, "-", "every other CSI driver")
		default:
			row = append(row, strconv.Itoa(agent.Live.ReadyNodes), cmp.Or(strings.Join(agent.Live.DaemonSets, ", "), "<none>"))
		}
		rows = append(rows, row)
	}
	if r.live {
		header = "PROFILE|AGENT|OPTIONAL|CSI DRIVER|READY NODES|MATCHES"
	}
	if len(rows) > 0 {
		s.table(header, rows)
	}
	if len(unused) > 0 {
		s.paragraph("These presets count whenever they are installed: " + strings.Join(unused, ", "))
	}
	for _, gap := range r.LeftOut {
		s.paragraph(gap.Problem + ". To cover it, add to the args:")
		s.block(gap.Args)
	}
}
