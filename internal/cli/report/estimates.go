package report

import (
	"time"

	"github.com/daemongate/daemongate/internal/starttime"
	"github.com/daemongate/daemongate/internal/survey"
)

// estimate replays the pods that waited for a new node, on the nodes where the time of each agent is proven.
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
				// These are among the node's agents, so the only doubt left is that there are none.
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

// add counts a pod for which daemongate would open the node at opens, and a start-up taint at untainted.
func (e *estimates) add(pod podStart, opens, untainted time.Duration) {
	e.Pods++
	e.PerPodNeeds.add(untainted - max(opens, pod.created))

	pull := pod.pullUntil - pod.pullFrom
	if opens < pod.pullUntil {
		// Until then the pod may have waited for an agent, and not for its image.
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
