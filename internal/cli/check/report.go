package check

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/daemongate/daemongate/internal/cli/output"
	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/policy/gaps"
)

type report struct {
	Valid    bool           `json:"valid"`
	Errors   []string       `json:"errors"`
	Warnings []string       `json:"warnings"`
	Agents   []checkedAgent `json:"agents"`
	// Defaults says that no installation was found, so the default args were checked.
	Defaults bool `json:"defaults,omitempty"`
	// LeftOut are the installed agents that no pod would wait for. Only --live looks for them.
	LeftOut []gaps.Gap `json:"leftOut,omitempty"`

	live, missing bool
}

type checkedAgent struct {
	Profile   string `json:"profile"`
	Name      string `json:"name"`
	Optional  bool   `json:"optional"`
	Wanted    string `json:"wanted,omitempty"`
	CSIDriver string `json:"csiDriver,omitempty"`
	Inferred  bool   `json:"inferred,omitempty"`
	// Live is there with --live, for an agent that the user may see.
	Live *liveAgent `json:"live,omitempty"`

	detected bool
}

type liveAgent struct {
	DaemonSets []string `json:"daemonSets"`
	ReadyNodes int      `json:"readyNodes"`
	// Handlers are the RuntimeClasses' handlers. Only the agent named "runtime" has them.
	Handlers []string `json:"handlers,omitempty"`
}

func (r *report) WarningLines() []string { return r.Warnings }

func (r *report) Draw(s *output.Screen) {
	if !r.Valid {
		s.Line("The configuration is not valid:")
		for _, fault := range r.Errors {
			s.Line("  " + fault)
		}
		return
	}
	if r.Defaults {
		s.Line("No installation of daemongate was found, so this goes by the default args.")
	} else {
		s.Line("The configuration is valid.")
	}
	header, rows, unused := "PROFILE|AGENT|OPTIONAL|CSI DRIVER|LOOKS FOR", [][]string(nil), []string(nil)
	for _, agent := range r.Agents {
		row := []string{agent.Profile, agent.Name, strconv.FormatBool(agent.Optional), cmp.Or(agent.CSIDriver, "-")}
		switch {
		case agent.detected && (agent.Wanted != "" || agent.Inferred) && (agent.Live == nil || len(agent.Live.DaemonSets)+len(agent.Live.Handlers) == 0):
			unused = append(unused, agent.Name)
			continue
		case !r.live:
			row = append(row, cmp.Or(agent.Wanted, "-"))
		case agent.Live == nil:
			row = append(row, "?", "?")
		case len(agent.Live.Handlers) > 0:
			row = append(row, "-", "handler "+strings.Join(agent.Live.Handlers, ", "))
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
		s.Table(header, rows)
	}
	if len(unused) > 0 {
		s.Paragraph("These presets count whenever they are installed: " + strings.Join(unused, ", "))
	}
	for _, gap := range r.LeftOut {
		s.Paragraph(gap.Problem + ". To cover it, add to the args:")
		s.Block(gap.Args)
	}
}
