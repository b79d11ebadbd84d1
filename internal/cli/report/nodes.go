package report

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/starttime"
	"github.com/daemongate/daemongate/internal/survey"
)

const noDaemonSet starttime.Doubt = "no DaemonSet is as old as the node"

// nodeStart is how one node started. Its durations count from the node's joining.
type nodeStart struct {
	name, pool string
	// ready is 0 unless readyKnown.
	ready      time.Duration
	readyKnown bool
	daemons    []daemonStart
}

type daemonStart struct {
	name    types.NamespacedName
	isAgent bool
	// Startup is zero if there is a doubt.
	starttime.Startup
	doubt starttime.Doubt
}

// timeNodes times every DaemonSet on every node. Those in needed count as agents.
func timeNodes(cluster *survey.Survey, needed needs.Needs) ([]nodeStart, error) {
	daemonSets, err := cluster.Resolver.DaemonSets.List(labels.Everything())
	if err != nil {
		return nil, err
	}
	var all needs.Needs
	for _, ds := range daemonSets {
		all.DaemonSets = append(all.DaemonSets, types.NamespacedName{Namespace: ds.Namespace, Name: ds.Name})
	}
	// Sort, because a node is left out for its first DaemonSet in doubt, and that reason must not vary between runs.
	slices.SortFunc(all.DaemonSets, func(a, b types.NamespacedName) int { return cmp.Compare(a.String(), b.String()) })

	needed = cluster.Visible(needed)
	nodes := make([]nodeStart, 0, len(cluster.Nodes))
	for name, node := range cluster.Nodes {
		start, ahead := nodeStart{name: name, pool: kube.PoolOf(node)}, cluster.ClockIsAhead(name)
		if ready := starttime.NodeFirstReady(node); !ready.IsZero() && !ahead {
			start.ready, start.readyKnown = max(ready.Sub(node.CreationTimestamp.Time), 0), true
		}
		agents := namesOf(cluster.Tracker.Daemons(name, needed))
		for _, daemon := range cluster.Tracker.Daemons(name, all) {
			d := daemonStart{name: nameOf(daemon), isAgent: agents.Has(nameOf(daemon)), doubt: starttime.ClockIsOff}
			if !ahead {
				d.Startup, d.doubt = starttime.StartupOf(daemon, node)
			}
			start.daemons = append(start.daemons, d)
		}
		nodes = append(nodes, start)
	}
	return nodes, nil
}

func nameOf(daemon needs.Daemon) types.NamespacedName {
	return types.NamespacedName{Namespace: daemon.DaemonSet.Namespace, Name: daemon.DaemonSet.Name}
}

func namesOf(daemons []needs.Daemon) sets.Set[types.NamespacedName] {
	names := sets.New[types.NamespacedName]()
	for _, daemon := range daemons {
		names.Insert(nameOf(daemon))
	}
	return names
}

// lastReady returns when the last of the chosen DaemonSets turned Ready, or else the first doubt among them.
// It skips a DaemonSet that was installed after the node started.
func (n *nodeStart) lastReady(chosen func(daemonStart) bool) (time.Duration, starttime.Doubt) {
	last, doubt := time.Duration(0), noDaemonSet
	for _, d := range n.daemons {
		switch {
		case !chosen(d), d.doubt == starttime.AddedLater:
		case d.doubt != "":
			return 0, d.doubt
		default:
			last, doubt = max(last, d.Ready), ""
		}
	}
	return last, doubt
}

func (n *nodeStart) allReady() (time.Duration, starttime.Doubt) {
	return n.lastReady(func(daemonStart) bool { return true })
}

func (n *nodeStart) agentsReady() (time.Duration, starttime.Doubt) {
	return n.lastReady(func(d daemonStart) bool { return d.isAgent })
}
