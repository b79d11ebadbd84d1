package status

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/daemongate/daemongate/internal/cli/inquiry"
	"github.com/daemongate/daemongate/internal/cli/output"
	"github.com/daemongate/daemongate/internal/cli/session"
	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/install/overrides"
	"github.com/daemongate/daemongate/internal/install/placeholders"
	"github.com/daemongate/daemongate/internal/survey"
)

type report struct {
	session.Origin
	inquiry.VerdictSource
	Scheduler schedulerStatus `json:"scheduler"`
	Agents    []agentStatus   `json:"agents"`
	// Nodes are those that wait.
	Nodes   []nodeStatus  `json:"nodes"`
	Waiting []waitingPods `json:"waiting"`
	// Tainted are the nodes that wait for no agent, and still have a start-up taint.
	Tainted []taintedNode `json:"tainted,omitempty"`
	// Overrides are in force, and InvalidOverrides are ignored, by key and with the cause.
	Overrides        []overrides.Entry `json:"overrides,omitempty"`
	InvalidOverrides map[string]string `json:"invalidOverrides,omitempty"`
	// timeline is there when one node was asked for.
	timeline

	options   options
	namesOnly bool
	// idle is the time spent waiting for a renewal of the Lease.
	idle time.Duration
}

type schedulerStatus struct {
	Installed     bool             `json:"installed"`
	State         session.Liveness `json:"state"`
	Namespace     string           `json:"namespace,omitempty"`
	Leader        string           `json:"leader,omitempty"`
	Mode          config.Mode      `json:"mode"`
	AuditedAgents []string         `json:"auditedAgents,omitempty"`
	Routed        string           `json:"routed"`
	// Only says that daemongate runs in kube-scheduler's place.
	Only bool `json:"onlyScheduler,omitempty"`
	// FallingBack says that routing needs a Ready replica, and has none.
	FallingBack bool `json:"fallingBack,omitempty"`
	// PendingPods counts the pods that name the scheduler, and wait for any reason.
	PendingPods int `json:"pendingPods"`
}

type agentStatus struct {
	Name        string   `json:"name"`
	Wanted      string   `json:"wanted,omitempty"`
	DaemonSets  []string `json:"daemonSets"`
	Missing     bool     `json:"missing"`
	RunsNowhere bool     `json:"runsNowhere,omitempty"`
	Ready       int      `json:"ready"`
	Warming     int      `json:"warming"`
	Stuck       int      `json:"stuck"`
	// Excluded counts the nodes that are closed because the agent does not run there.
	Excluded int `json:"excluded"`
}

type nodeStatus struct {
	Name string `json:"name"`
	// WaitingPods counts the pods that could use this node, and need an agent that closes it.
	WaitingPods int               `json:"waitingPods"`
	Blockers    []inquiry.Blocker `json:"blockers"`
	Stuck       *stuckNode        `json:"stuck,omitempty"`
	// Placeholder is what Cluster Autoscaler is shown of the node.
	Placeholder placeholders.Decision `json:"placeholder,omitempty"`
}

type taintedNode struct {
	Name   string   `json:"name"`
	Taints []string `json:"taints"`
}

func (r *report) hasFindings() bool {
	return r.Scheduler.State.IsOutage() || r.Scheduler.FallingBack || len(r.InvalidOverrides) > 0 ||
		slices.ContainsFunc(r.Agents, func(a agentStatus) bool { return a.Missing }) ||
		slices.ContainsFunc(r.Waiting, func(w waitingPods) bool { return w.Blocked }) ||
		slices.ContainsFunc(r.Nodes, func(n nodeStatus) bool { return slices.ContainsFunc(n.Blockers, inquiry.Blocker.IsStuck) })
}

func (r *report) Draw(s *output.Screen) {
	if r.namesOnly {
		for _, node := range r.Nodes {
			s.Line("node/" + node.Name)
		}
		return
	}
	r.Scheduler.Draw(s)
	r.drawOverrides(s)
	switch {
	case r.options.node != "":
		r.timeline.Draw(s)
	case len(r.Agents) == 0:
		s.Paragraph("No agent was found. kubectl daemongate check --live names what looks like one.")
	default:
		r.drawAgents(s)
	}
	r.drawNodes(s)
	r.drawPods(s)
	r.VerdictSource.Draw(s)
}

func (d schedulerStatus) Draw(s *output.Screen) {
	mode := "in mode " + string(d.Mode)
	if len(d.AuditedAgents) > 0 {
		mode += " (Audit for " + strings.Join(d.AuditedAgents, ", ") + ")"
	}
	switch see := " See: kubectl get -n " + d.Namespace + " deployments,pods"; {
	case d.State == session.Running:
		s.Line(fmt.Sprintf("daemongate is running %s. Its leader is %s.", mode, d.Leader))
	case d.State == session.Down:
		s.Line("daemongate is DOWN: no replica leads, so its pods stay Pending." + see)
	case d.State == session.Blind:
		s.Line("daemongate's leader has lost a watch on the API server, and binds nothing." + see)
	case d.Only:
		s.Line("daemongate is installed " + mode + ", but is not seen to lead in kube-scheduler's place. See: kubectl get -n kube-system pods -l component=kube-scheduler")
	case d.Installed:
		s.Line("daemongate is installed " + mode + ". Whether it runs cannot be told.")
	default:
		s.Line("No running daemongate was found.")
	}
	s.Line(fmt.Sprintf("Routed to it: %s. Its Pending pods: %d.", d.Routed, d.PendingPods))
	if d.FallingBack {
		s.Line("No replica is Ready, so new pods go to the default scheduler, and are NOT gated.")
	}
}

func (r *report) drawAgents(s *output.Screen) {
	var rows [][]string
	for _, a := range r.Agents {
		sets := cmp.Or(survey.Abridge(a.DaemonSets), "-")
		if a.Missing {
			sets = "missing"
		} else if a.RunsNowhere {
			sets += " (runs on no node)"
		}
		rows = append(rows, []string{a.Name, strconv.Itoa(a.Ready), strconv.Itoa(a.Warming), strconv.Itoa(a.Stuck), strconv.Itoa(a.Excluded), sets})
	}
	s.Table("AGENT|READY|WARMING|STUCK|EXCLUDED|DAEMONSETS", rows)
	for _, a := range r.Agents {
		if a.Missing {
			s.Paragraph(fmt.Sprintf("No DaemonSet matches %s, so every node is closed to the pods that need agent %s.", a.Wanted, a.Name))
		}
	}
}

func (r *report) drawNodes(s *output.Screen) {
	var rows [][]string
	for _, node := range r.Nodes {
		for _, b := range node.Blockers {
			rows = append(rows, append(b.Row(s.Now), strconv.Itoa(b.WaitingPods)))
		}
	}
	switch {
	case len(rows) > 0:
		s.Table(inquiry.BlockerHeader+"|PODS WAITING", rows)
		r.drawStuckNodes(s)
		r.drawPlaceholders(s)
	case r.options.replaceable:
		s.Paragraph("No stuck node is replaceable.")
	case r.options.stuck:
		s.Paragraph("No node is stuck.")
	case r.hasFindings(), len(r.Waiting) > 0, len(r.Tainted) > 0:
	case r.options.node != "":
		s.Paragraph("The node waits for no agent.")
	default:
		s.Paragraph("No node waits for an agent.")
	}
	rows = nil
	for _, node := range r.Tainted {
		rows = append(rows, []string{node.Name, strings.Join(node.Taints, ", ")})
	}
	if len(rows) > 0 {
		s.Table("NODE WITH NO UNREADY AGENT|STILL HAS THE START-UP TAINT", rows)
	}
}

func (r *report) drawPods(s *output.Screen) {
	var rows [][]string
	for _, w := range r.Waiting {
		rows = append(rows, []string{strconv.Itoa(w.Pods), w.Example, w.Summary})
	}
	if len(rows) > 0 {
		s.Table("PODS|SUCH AS|WHY", rows)
	}
}
