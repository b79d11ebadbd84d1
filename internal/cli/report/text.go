package report

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/daemongate/daemongate/internal/cli/output"
	"github.com/daemongate/daemongate/internal/survey"
)

const barWidth = 24

func (r *report) Draw(s *output.Screen) {
	s.Line(fmt.Sprintf("%s, in %s.", r.coverage(), output.Count(len(r.Pools), "pool")))
	drawFigures(s, r.measuredFigures())
	for _, p := range r.Pools {
		p.draw(s)
	}
	if len(r.Pools) > 0 {
		s.Paragraph("Times count from a node's joining: █ until p50, ░ until p95. * marks an agent that a running pod needs.")
	}
	r.EarlyPods.draw(s)
	if figures := r.Estimates.figures(); len(figures) > 0 {
		s.Paragraph("Estimates, not measurements:")
		drawFigures(s, figures)
	} else {
		s.Paragraph("No estimates: no running pod is known to have waited for a new node.")
	}
	r.drawLeftOut(s)
}

func drawFigures(s *output.Screen, figures []figure) {
	s.Gap()
	for _, f := range figures {
		s.Line(f.Title + ": " + f.Value)
		s.Line("  " + f.Detail)
	}
}

func (p pool) draw(s *output.Screen) {
	s.Paragraph("Pool " + poolName(p.Name) + ": " + p.summary())
	var rows [][]string
	longest := p.longest()
	for _, row := range p.stages() {
		name, p50, p95, last := row.Name, "-", "-", "-"
		if row.IsAgent {
			name += " *"
		}
		if row.Ready.Nodes > 0 {
			p50, p95 = seconds(row.Ready.P50), seconds(row.Ready.P95)
		}
		if row.LastOn > 0 {
			last = strconv.Itoa(row.LastOn)
		}
		rows = append(rows, []string{name, p50, p95, fmt.Sprintf("%d/%d", row.Ready.Nodes, row.Total()), last, bar(row.Ready.P50, row.Ready.P95, longest)})
	}
	s.Table("UNTIL READY|P50|P95|NODES|LAST ON|", rows)
}

// bar draws a bar that is solid up to solid and shaded up to shaded, on a scale of 0 to full. It rounds up, so that only 0 is invisible.
func bar(solid, shaded, full int) string {
	cells := func(value int) int { return (value*barWidth + full - 1) / full }
	return strings.Repeat("█", cells(solid)) + strings.Repeat("░", cells(shaded)-cells(solid))
}

func (e earlyPods) draw(s *output.Screen) {
	if e.Pods == 0 {
		return
	}
	s.Paragraph("Pods that started before an agent that they need. To list them: kubectl daemongate audit -A")
	for _, b := range e.breakdowns() {
		var rows [][]string
		for _, row := range b.Rows {
			rows = append(rows, []string{row.Name, strconv.Itoa(row.Pods), seconds(row.LongestGap), bar(row.Pods, row.Pods, e.Pods)})
		}
		s.Table(strings.ToUpper(b.By)+"|PODS|EARLY BY UP TO|", rows)
		if b.More > 0 {
			s.Line(fmt.Sprintf("and %d more, which -o json lists", b.More))
		}
	}
}

func (r *report) drawLeftOut(s *output.Screen) {
	if len(r.LeftOut) == 0 {
		return
	}
	s.Paragraph(fmt.Sprintf("Left out of \"All DaemonSets\": %s. Each still counts where a time is proven.", output.Count(r.Nodes-r.AllReady.Nodes, "node")))
	var rows [][]string
	for _, o := range r.LeftOut {
		rows = append(rows, []string{strconv.Itoa(o.Nodes), string(o.Reason), survey.Abridge(o.DaemonSets)})
	}
	s.Table("NODES|WHY|DAEMONSETS", rows)
}
