package explain

import (
	"fmt"

	"github.com/daemongate/daemongate/internal/cli/audit"
	"github.com/daemongate/daemongate/internal/cli/inquiry"
	"github.com/daemongate/daemongate/internal/cli/output"
	"github.com/daemongate/daemongate/internal/cli/session"
	"github.com/daemongate/daemongate/internal/rejection"
)

type report struct {
	session.Origin
	inquiry.VerdictSource
	subject
	Namespace     string `json:"namespace"`
	Pod           string `json:"pod"`
	Node          string `json:"node,omitempty"`
	SchedulerName string `json:"schedulerName"`
	inquiry.Answer
	Needs    []need            `json:"needs"`
	Blockers []inquiry.Blocker `json:"blockers"`
	// StartupTaints keep the pod off nodes that would suit it otherwise.
	StartupTaints []string `json:"startupTaints,omitempty"`
	// Missed has an entry for each agent that the pod started before, as audit reports it.
	Missed           []audit.EarlyPod `json:"missed,omitempty"`
	SchedulerMessage string           `json:"schedulerMessage,omitempty"`

	checkedNothing bool
}

type need struct {
	Agent  string `json:"agent"`
	Needed bool   `json:"needed"`
	Rule   string `json:"rule"`
}

const mostBlockers = 10

func (r *report) Draw(s *output.Screen) {
	if w := r.Workload; r.isTemplate() {
		s.Line(fmt.Sprintf("%s %s/%s %s.", w.Kind, w.Namespace, w.Name, r.Summary))
	} else {
		if w != nil {
			s.Line(fmt.Sprintf("%s %s/%s has %s, %d of them without a node.", w.Kind, w.Namespace, w.Name, output.Count(w.Pods, "pod"), w.PendingPods))
		}
		s.Line(fmt.Sprintf("Pod %s/%s %s.", r.Namespace, r.Pod, r.Summary))
	}
	var rows [][]string
	for _, n := range r.Needs {
		rows = append(rows, []string{n.Agent, map[bool]string{true: "yes", false: "no"}[n.Needed], n.Rule})
	}
	if len(rows) > 0 {
		s.Table("AGENT|NEEDED|RULE", rows)
	}
	rows = nil
	for _, b := range r.Blockers[:min(len(r.Blockers), mostBlockers)] {
		rows = append(rows, b.Row(s.Now))
	}
	if len(rows) > 0 {
		s.Table(inquiry.BlockerHeader, rows)
	}
	if more := len(r.Blockers) - mostBlockers; more > 0 {
		s.Line(fmt.Sprintf("... and %d more; -o yaml lists all.", more))
	}
	if r.SchedulerMessage != "" && (r.Reason != inquiry.WaitsForAgent || len(r.Blockers) == 0 || !rejection.BlamesAnAgent(r.SchedulerMessage)) {
		s.Paragraph("The scheduler last said: " + r.SchedulerMessage)
	}
	if r.Next != "" {
		s.Paragraph(r.Next)
	}
	if r.Node == "" && r.Reason != inquiry.OtherScheduler {
		r.VerdictSource.Draw(s)
	}
}
