package report

import (
	_ "embed" // For the page's template.
	"fmt"
	"html/template"
	"strings"

	"github.com/daemongate/daemongate/internal/cli/output"
	"github.com/daemongate/daemongate/internal/survey"
)

//go:embed page.html
var pageTemplate string

// page is what the template shows.
type page struct {
	Time, Coverage      string
	Warnings            []string
	Measured, Estimated []figure
	Timelines           []timeline
	EarlyPods           int
	Breakdowns          []breakdown
	LeftOut             []omission
}

type timeline struct {
	Pool, Summary, Last string
	Stages              []stage
	// Span and Ticks are in seconds.
	Span  int
	Ticks []int
}

// HTML returns one page that loads nothing and runs nothing.
func (r *report) HTML() (string, error) {
	t, err := template.New("page").Funcs(template.FuncMap{
		// The template escapes markup, but not the characters that reorder text or drive a terminal.
		"clean":   output.Clean,
		"abridge": survey.Abridge,
		"seconds": seconds,
		"percent": func(part, whole int) string { return fmt.Sprintf("%.2f%%", 100*float64(part)/float64(whole)) },
		"minus":   func(a, b int) int { return a - b },
	}).Parse(pageTemplate)
	if err != nil {
		return "", err
	}
	content := page{
		Time: r.Time.UTC().Format("2 January 2006, 15:04 UTC"), Coverage: r.coverage(), Warnings: r.Warnings,
		Measured: r.measuredFigures(), Estimated: r.Estimates.figures(),
		EarlyPods: r.EarlyPods.Pods, Breakdowns: r.EarlyPods.breakdowns(), LeftOut: r.LeftOut,
	}
	for _, p := range r.Pools {
		span, ticks := axis(p.longest())
		content.Timelines = append(content.Timelines, timeline{Pool: poolName(p.Name), Summary: p.summary(), Last: p.Last, Stages: p.stages(), Span: span, Ticks: ticks})
	}
	var text strings.Builder
	err = t.Execute(&text, content)
	return text.String(), err
}

// axis returns a span that covers longest, and up to six round ticks within it.
func axis(longest int) (span int, ticks []int) {
	const most = 6
	step := 60 * ((longest + 60*most - 1) / (60 * most))
	for _, short := range []int{30, 15, 10, 5, 1} {
		if short*most >= longest {
			step = short
		}
	}
	for ; span < longest; span += step {
		ticks = append(ticks, span)
	}
	return span, ticks
}
