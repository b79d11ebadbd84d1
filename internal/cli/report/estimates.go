package report

import (
	"time"

	"github.com/daemongate/daemongate/internal/starttime"
	"github.com/daemongate/daemongate/internal/survey"
)

// estimate works out the time that daemongate would have saved the pods that waited for a new node.
// It skips a node unless the timestamps prove when each of its agents turned Ready.
func estimate(cluster *survey.Survey, nodes []nodeStart, pods map[string][]podStart) (e estimates) {
	for _, node := range nodes {
		agentsReady, doubt := node.agentsReady()
		if doubt != "" {
			continue
		}
		for _, pod := range pods[node.name] {
			if !pod.waitedFor(agentsReady) {
				continue
			}
			var ownReady time.Duration
			if pod.needed != nil {
				own := namesOf(cluster.Tracker.Daemons(node.name, cluster.Visible(*pod.needed)))
				// The pod's agents are among the node's, whose times are proven. A doubt can only mean that it has none here, and 0 is then right.
				ownReady, _ = node.lastReady(func(d daemonStart) bool { return own.Has(d.name) })
			}
			e.add(pod, max(ownReady, node.ready), max(agentsReady, node.ready))
		}
	}
	return e
}

// waitedFor reports whether the pod existed before its node's agents were Ready. One that was bound long after waited for something else.
func (p podStart) waitedFor(agentsReady time.Duration) bool {
	return p.created < agentsReady && p.bound <= agentsReady+starttime.LikelyFirstPod
}

// add counts one pod's savings. opens is when daemongate would open the node to it, and untainted is when a start-up taint would go.
func (e *estimates) add(pod podStart, opens, untainted time.Duration) {
	e.Pods++
	e.PerPodNeeds.add(untainted - max(opens, pod.created))

	pull := pod.pullUntil - pod.pullFrom
	if opens < pod.pullUntil {
		// Before opens, the pod may have waited for an agent and not for its image.
		pull = min(pull, pod.pullUntil-opens)
	}
	e.Prepull.add(min(pull, opens-max(pod.created, 0)))
}

func (s *saving) add(saved time.Duration) {
	if saved >= time.Second {
		s.Pods++
		s.Seconds += int(saved.Seconds())
	}
}
