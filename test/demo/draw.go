package main

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/daemongate/daemongate/test/observer"
)

const (
	columns            = 40
	red, green, yellow = "31", "32", "33"
)

type canvas struct {
	strings.Builder
	colour bool
	start  time.Time
	// column is the time that one character stands for.
	column time.Duration
}

func (c *canvas) paint(colour, text string) string {
	if !c.colour {
		return text
	}
	return "\x1b[" + colour + "m" + text + "\x1b[0m"
}

func (c *canvas) at(t time.Time) int { return int(t.Sub(c.start) / c.column) }

func (c *canvas) row(label, bar, note string) {
	fmt.Fprintln(c, strings.TrimRight(fmt.Sprintf("  %-12s %s %s", label, bar, note), " "))
}

func (r *result) draw(colour bool) string {
	c := &canvas{colour: colour, start: r.events[0].At}
	end := r.events[len(r.events)-1].At
	for _, s := range r.sides() {
		if last := s.bindings[len(s.bindings)-1].At; last.After(end) {
			end = last
		}
	}
	const step = 50 * time.Millisecond
	c.column = (end.Sub(c.start) / (columns - 2)).Truncate(step) + step

	fmt.Fprintf(c, "\n%s agent warming   %s agent ready   · pod pending   %s bound early   %s bound\n",
		c.paint(yellow, "░"), c.paint(green, "█"), c.paint(red, "✗"), c.paint(green, "●"))
	fmt.Fprintln(c, "web needs the CNI alone; db also needs the slower CSI driver.")
	for _, s := range r.sides() {
		fmt.Fprintf(c, "\n%-15s", s.title)
		for column := 0; column < columns; column += 10 {
			fmt.Fprintf(c, " %-9s", fmt.Sprintf("%.1fs", (c.column*time.Duration(column)).Seconds()))
		}
		fmt.Fprintln(c)
		for i := range nodesEach {
			c.drawNode(s.node(i), i, r.events, s.bindings)
		}
	}
	c.drawTotals(r)
	return c.String()
}

func (c *canvas) drawNode(node string, index int, events []observer.Event, bindings []observer.Binding) {
	when := func(daemonSet string) time.Time {
		return events[slices.IndexFunc(events, func(e observer.Event) bool { return e.Node == node && e.DaemonSet == daemonSet })].At
	}
	label := fmt.Sprintf("node-%d", index+1)
	for _, pair := range [][2]string{{"kube-system/cni", "web"}, {"kube-system/csi", "db"}} {
		ready := when(pair[0])
		joined, warm := c.at(when("")), c.at(ready)
		c.row(fmt.Sprintf("%-6s %s", label, path.Base(pair[0])), " "+strings.Repeat(" ", joined)+
			c.paint(yellow, strings.Repeat("░", warm-joined))+c.paint(green, strings.Repeat("█", columns-warm)), "")
		label = ""

		b := bindings[slices.IndexFunc(bindings, func(b observer.Binding) bool { return b.Node == node && strings.HasSuffix(b.Pod, pair[1]) })]
		mark, note := c.paint(green, "●"), fmt.Sprintf("%d ms after", b.Delay().Milliseconds())
		if b.Early() {
			mark, note = c.paint(red, "✗"), fmt.Sprintf("%.1f s too early", ready.Sub(b.At).Seconds())
		}
		c.row("       "+pair[1], " "+strings.Repeat("·", c.at(b.At))+mark, note)
	}
}

func (c *canvas) drawTotals(r *result) {
	const format = "%-17s%-14s%-33s%v\n"
	fmt.Fprintf(c, "\n"+format, "", "early binds", "agent Ready to pod bound", "node writes")
	for _, s := range r.sides() {
		delay := "none waited"
		if delays := observer.Delays(s.bindings); len(delays) > 0 {
			delay = fmt.Sprintf("median %d ms, longest %d ms", observer.Percentile(delays, 50).Milliseconds(), observer.Percentile(delays, 100).Milliseconds())
		}
		fmt.Fprintf(c, format, s.title, fmt.Sprintf("%d of %d", len(observer.Early(s.bindings)), len(s.bindings)), delay, s.nodeWrites)
	}
}
