package initialize

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/daemongate/daemongate/internal/policy/gaps"
)

func writeArgs(d *document, c *cluster) {
	d.section("These agents are detected, and need no entry: " + cmp.Or(strings.Join(c.detected, ", "), "none yet") +
		". To see what each matches: kubectl daemongate check --live values.yaml")
	d.line(0, "args:")
	d.comment(1, "Pods wait for their agents. For a trial that only writes events, use Audit.")
	d.line(1, "mode: Enforce")
	writeAgents(d, c.gaps)
	writeTaints(d, c)
}

// writeAgents writes an entry for each agent that detection would miss. The entry is commented out if the agent is opt-in,
// or its DaemonSet could be a tenant's imitation.
func writeAgents(d *document, all []gaps.Gap) {
	var listed []string
	var suggested []gaps.Gap
	for _, gap := range all {
		if gap.Kind == gaps.ByRequest || !gap.Trusted || gap.AgentEntry() == "" || slices.Contains(listed, gap.Agent) {
			suggested = append(suggested, gap)
			continue
		}
		if len(listed) == 0 {
			d.comment(1, "Detection would miss these. Pods will wait for them, so check that each is yours.")
			d.line(1, "agents:")
		}
		listed = append(listed, gap.Agent)
		d.comment(2, gap.Problem+".")
		d.lines(1, "", gap.AgentEntry())
	}
	for _, gap := range suggested {
		d.comment(1, gap.Problem+". If you trust it, and pods should wait for it, add:")
		d.lines(1, "#   ", gap.Args)
	}
}

func writeTaints(d *document, c *cluster) {
	if len(c.Taints) == 0 {
		d.comment(1, "No start-up taint shows now, since a node loses it once it is up. Name one of your own with init --taint KEY.")
	}
	var unknown []string
	for _, taint := range c.Taints {
		role := "stands for agent " + taint.Agent + "."
		if taint.Agent == "" {
			role = "has no known agent. List what it waits for under agents, and give preflight --taint " + taint.Key + "=AGENT."
		}
		d.comment(1, "Start-up taint "+taint.Key+" ("+taint.SeenIn+") "+role)
		if isTaintKey(taint.Key) && !c.defaults.IgnoresTaint(taint.Key) {
			unknown = append(unknown, strconv.Quote(taint.Key))
		}
	}
	if len(unknown) > 0 {
		d.comment(1, "These are not built in. Unless listed they count as permanent, and so as keeping agents off a node.")
		d.line(1, "ignoreTaints: ["+strings.Join(unknown, ", ")+"]")
	}
}
