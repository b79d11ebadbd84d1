package report

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/daemongate/daemongate/internal/cli/output"
)

// This file has what the terminal and the page both say.

// mostRows is how many rows a breakdown shows. The JSON has them all.
const mostRows = 10

// figure is one headline.
type figure struct{ Title, Value, Detail string }

// breakdown is the top of one list of early pods.
type breakdown struct {
	By   string
	Rows []tally
	More int
}

func (r *report) measuredFigures() []figure {
	started := figure{"Until every DaemonSet is Ready", "unknown", "The timestamps prove it for no node."}
	if all := r.AllReady; all.Nodes > 0 {
		started.Value = seconds(all.P50)
		started.Detail = fmt.Sprintf("The median of %s, from joining. p95 is %s.", output.Count(all.Nodes, "node"), seconds(all.P95))
	}
	waited := figure{"Spent waiting for agents", "unknown", "No node has agents whose times are all proven."}
	if r.Waiting.Nodes > 0 {
		waited.Value = minutes(r.Waiting.Seconds) + " node-minutes"
		waited.Detail = fmt.Sprintf("From joining until the last agent was Ready, on %s.", output.Count(r.Waiting.Nodes, "node"))
	}
	early := figure{"Started before an agent they need", output.Count(r.EarlyPods.Pods, "pod"), fmt.Sprintf("Of %d running.", r.EarlyPods.Checked)}
	if r.EarlyPods.CannotTell > 0 {
		early.Detail += fmt.Sprintf(" For %d the timestamps cannot tell.", r.EarlyPods.CannotTell)
	}
	return []figure{started, waited, early}
}

// figures returns the headlines for the estimates, or none if there was no pod to estimate from.
func (e estimates) figures() []figure {
	if e.Pods == 0 {
		return nil
	}
	of := output.Count(e.Pods, "pod") + " that waited for a new node"
	return []figure{
		{
			"Per-pod needs would save", "about " + minutes(e.PerPodNeeds.Seconds) + " pod-minutes",
			fmt.Sprintf("For %d of %s, against a taint that waits for every agent.", e.PerPodNeeds.Pods, of),
		},
		{
			"Prepull would save", "up to " + minutes(e.Prepull.Seconds) + " pod-minutes",
			fmt.Sprintf("For %d of %s, by pulling images during that wait.", e.Prepull.Pods, of),
		},
	}
}

func (e earlyPods) breakdowns() []breakdown {
	if e.Pods == 0 {
		return nil
	}
	top := func(by string, rows []tally) breakdown {
		b := breakdown{By: by, More: max(len(rows)-mostRows, 0)}
		for _, row := range rows[:len(rows)-b.More] {
			// Only a pool can lack a name.
			row.Name = poolName(row.Name)
			b.Rows = append(b.Rows, row)
		}
		return b
	}
	return []breakdown{top("agent", e.ByAgent), top("pool", e.ByPool), top("workload", e.ByWorkload)}
}

func (t totals) coverage() string {
	return fmt.Sprintf("%d of %s measured in full", t.AllReady.Nodes, output.Count(t.Nodes, "node"))
}

func (p pool) summary() string {
	if p.Last == "" {
		return p.coverage() + "."
	}
	return fmt.Sprintf("%s. %s most often finishes last.", p.coverage(), p.Last)
}

// stage is one row of a pool's timeline.
type stage struct {
	daemonSet
	// IsNode marks the rows that are about the whole node.
	IsNode bool
}

// Total counts the nodes that the row is about, whether their time is proven or not.
func (s stage) Total() int { return s.Ready.Nodes + s.LeftOut }

func (p pool) stages() []stage {
	whole := func(name string, ready spread) stage {
		return stage{daemonSet{Name: name, Ready: ready, LeftOut: p.Nodes - ready.Nodes}, true}
	}
	stages := []stage{whole("Node Ready", p.NodeReady)}
	for _, ds := range p.DaemonSets {
		stages = append(stages, stage{daemonSet: ds})
	}
	return append(stages, whole("All DaemonSets", p.AllReady))
}

// longest returns the seconds that a pool's timeline must span, which is at least 1.
func (p pool) longest() int {
	longest := 1
	for _, s := range p.stages() {
		longest = max(longest, s.Ready.P95)
	}
	return longest
}

func poolName(name string) string { return cmp.Or(name, "(no pool)") }

func seconds(n int) string {
	if n < 120 {
		return strconv.Itoa(n) + "s"
	}
	return fmt.Sprintf("%dm%02ds", n/60, n%60)
}

func minutes(secs int) string {
	if secs < 600 {
		return fmt.Sprintf("%.1f", float64(secs)/60)
	}
	return strconv.Itoa((secs + 30) / 60)
}
