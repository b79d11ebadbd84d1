package readiness

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"
)

// NodeReport is what a Tracker has learnt by watching a node, and a single read of the objects cannot show.
type NodeReport struct {
	Name string    `json:"name"`
	UID  types.UID `json:"uid"`
	// Verdicts are on the agents that are warming or stuck, or whose failure is ignored.
	Verdicts []Verdict `json:"verdicts,omitempty"`
	// Doubted are the DaemonSets (namespace/name) and CSI drivers that have not reported since the node restarted.
	Doubted []string `json:"doubted,omitempty"`
}

// Reports returns a NodeReport for each node that has something to report, in no order.
func (t *Tracker) Reports() (reports []NodeReport) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, n := range t.nodes {
		if n.agents == nil {
			continue
		}
		r := NodeReport{Name: n.name, UID: n.object.UID}
		for i := range n.agents {
			if v := &n.agents[i].verdict; v.Cause != "" || v.FailOpen != "" {
				r.Verdicts = append(r.Verdicts, *v)
			}
		}
		if !n.doubtEnds.IsZero() {
			r.Doubted = t.doubted(n)
		}
		if len(r.Verdicts)+len(r.Doubted) > 0 {
			reports = append(reports, r)
		}
	}
	return reports
}

func (t *Tracker) doubted(n *node) (names []string) {
	for _, ds := range t.daemonSets {
		if d := n.daemons[ds.id]; d != nil && !d.isReady() && podCause(d.newest()) == StaleReady {
			names = append(names, ds.name)
		}
	}
	for driver, r := range n.drivers {
		if r.doubted {
			names = append(names, driver)
		}
	}
	slices.Sort(names)
	return names
}
