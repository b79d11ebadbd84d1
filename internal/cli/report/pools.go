package report

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/starttime"
)

// addNodes fills in the figures on nodes, for the cluster and for each pool. The largest pool comes first.
func (r *report) addNodes(nodes []nodeStart) {
	r.totals, r.LeftOut, r.Pools = totalsOf(nodes), omissionsOf(nodes), []pool{}
	byPool := map[string][]nodeStart{}
	for _, node := range nodes {
		byPool[node.pool] = append(byPool[node.pool], node)
	}
	for name, members := range byPool {
		daemonSets := daemonSetsOf(members)
		r.Pools = append(r.Pools, pool{Name: name, totals: totalsOf(members), Last: mostOftenLast(daemonSets), DaemonSets: daemonSets})
	}
	slices.SortFunc(r.Pools, func(a, b pool) int { return cmp.Or(cmp.Compare(b.Nodes, a.Nodes), cmp.Compare(a.Name, b.Name)) })
}

func totalsOf(nodes []nodeStart) totals {
	var nodeReady, allReady []time.Duration
	var waited waiting
	for _, node := range nodes {
		if node.readyKnown {
			nodeReady = append(nodeReady, node.ready)
		}
		if last, doubt := node.allReady(); doubt == "" {
			allReady = append(allReady, last)
		}
		if last, doubt := node.agentsReady(); doubt == "" {
			waited.Nodes++
			waited.Seconds += int(last.Seconds())
		}
	}
	return totals{Nodes: len(nodes), NodeReady: spreadOf(nodeReady), AllReady: spreadOf(allReady), Waiting: waited}
}

func omissionsOf(nodes []nodeStart) []omission {
	counts, culprits := map[starttime.Doubt]int{}, map[starttime.Doubt]sets.Set[string]{}
	for _, node := range nodes {
		_, doubt := node.allReady()
		if doubt == "" {
			continue
		}
		if counts[doubt] == 0 {
			culprits[doubt] = sets.New[string]()
		}
		counts[doubt]++
		for _, d := range node.daemons {
			if d.doubt == doubt {
				culprits[doubt].Insert(d.name.String())
			}
		}
	}
	omissions := []omission{}
	for doubt, count := range counts {
		omissions = append(omissions, omission{Reason: doubt, Nodes: count, DaemonSets: sets.List(culprits[doubt])})
	}
	slices.SortFunc(omissions, func(a, b omission) int { return cmp.Or(cmp.Compare(b.Nodes, a.Nodes), cmp.Compare(a.Reason, b.Reason)) })
	return omissions
}

// daemonSetsOf sums up each DaemonSet over the nodes where its own time is proven, so that one's rollout does not hide the others.
func daemonSetsOf(nodes []nodeStart) []daemonSet {
	type samples struct {
		row            daemonSet
		created, ready []time.Duration
	}
	byName := map[types.NamespacedName]*samples{}
	for _, node := range nodes {
		last, doubt := node.allReady()
		for _, d := range node.daemons {
			s := byName[d.name]
			if s == nil {
				s = &samples{row: daemonSet{Name: d.name.String()}}
				byName[d.name] = s
			}
			s.row.IsAgent = s.row.IsAgent || d.isAgent
			if d.doubt != "" {
				s.row.LeftOut++
				continue
			}
			s.created, s.ready = append(s.created, d.Created), append(s.ready, d.Ready)
			if doubt == "" && d.Ready == last {
				s.row.LastOn++
			}
		}
	}
	rows := []daemonSet{}
	for _, s := range byName {
		s.row.Created, s.row.Ready = spreadOf(s.created), spreadOf(s.ready)
		rows = append(rows, s.row)
	}
	slices.SortFunc(rows, func(a, b daemonSet) int {
		// Those with no figure go to the end.
		return cmp.Or(cmp.Compare(min(b.Ready.Nodes, 1), min(a.Ready.Nodes, 1)), cmp.Compare(a.Ready.P50, b.Ready.P50), cmp.Compare(a.Name, b.Name))
	})
	return rows
}

// mostOftenLast returns the DaemonSet that finishes last on the most nodes. The input is sorted by p50, so a tie goes to the slower one.
func mostOftenLast(daemonSets []daemonSet) (name string) {
	most := 1
	for _, ds := range daemonSets {
		if ds.LastOn >= most {
			name, most = ds.Name, ds.LastOn
		}
	}
	return name
}

// spreadOf returns the p50 and p95 of the times. It uses the nearest rank, so that each is a time that some node took.
func spreadOf(times []time.Duration) spread {
	if len(times) == 0 {
		return spread{}
	}
	sorted := slices.Sorted(slices.Values(times))
	percentile := func(p int) int { return int(sorted[(p*len(sorted)+99)/100-1].Seconds()) }
	return spread{Nodes: len(sorted), P50: percentile(50), P95: percentile(95)}
}
