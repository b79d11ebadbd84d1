package report

import (
	"cmp"
	"slices"

	"github.com/daemongate/daemongate/internal/cli/audit"
)

// countEarly sums up an audit. A pod that missed several agents counts once for each in ByAgent, and once in the other figures.
func countEarly(outcome audit.Outcome, nodes []nodeStart) earlyPods {
	poolOf := make(map[string]string, len(nodes))
	for _, node := range nodes {
		poolOf[node.name] = node.pool
	}
	total, byAgent, byPool, byWorkload := 0, tallies{}, tallies{}, tallies{}
	for workload, misses := range outcome.Early {
		worst := map[string]audit.EarlyPod{}
		for _, miss := range misses {
			byAgent.add(miss.Agent, miss.GapSeconds)
			if miss.GapSeconds >= worst[miss.Name].GapSeconds {
				worst[miss.Name] = miss
			}
		}
		total += len(worst)
		for _, miss := range worst {
			byPool.add(poolOf[miss.Node], miss.GapSeconds)
			byWorkload.add(workload.String(), miss.GapSeconds)
		}
	}
	return earlyPods{
		Checked: outcome.Checked, Pods: total, CannotTell: outcome.InDoubt,
		ByAgent: byAgent.sorted(), ByPool: byPool.sorted(), ByWorkload: byWorkload.sorted(),
	}
}

type tallies map[string]tally

func (t tallies) add(name string, gap int) {
	t[name] = tally{Name: name, Pods: t[name].Pods + 1, LongestGap: max(t[name].LongestGap, gap)}
}

func (t tallies) sorted() []tally {
	rows := make([]tally, 0, len(t))
	for _, row := range t {
		rows = append(rows, row)
	}
	slices.SortFunc(rows, func(a, b tally) int { return cmp.Or(cmp.Compare(b.Pods, a.Pods), cmp.Compare(a.Name, b.Name)) })
	return rows
}
