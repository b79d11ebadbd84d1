// Package leaderview is what the leading scheduler publishes of its verdicts, so that kubectl daemongate
// can agree with it. No scheduler reads it, and only this version's format is promised.
package leaderview

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/pkg/readiness"
)

const (
	// Key is the ConfigMap's.
	Key = "view.json"
	// MaxAge is how far a view may be behind its leader's last renewal of the Lease.
	MaxAge = 3 * heartbeat

	maxBytes = 256 << 10
)

// Name returns that of the ConfigMap, which is in the Lease's namespace.
func Name(lease string) string { return lease + "-status" }

// View is the content of the ConfigMap.
type View struct {
	// Leader is as in the Lease.
	Leader string    `json:"leader"`
	Time   time.Time `json:"time"`
	// Blind says that a watch is down, so that the leader binds nothing.
	Blind    bool               `json:"blind,omitempty"`
	Profiles map[string]Profile `json:"profiles"`
}

// Profile is the verdicts of one schedulerName.
type Profile struct {
	// Args is their digest.
	Args  string `json:"args"`
	Audit bool   `json:"audit,omitempty"`
	// Truncated says that a node which is not listed may have been left out for the size.
	Truncated bool                   `json:"truncated,omitempty"`
	Nodes     []readiness.NodeReport `json:"nodes"`
}

// fit keeps first the nodes of which timestamps say least.
func fit(reports []readiness.NodeReport, bytes int) Profile {
	rank := func(r readiness.NodeReport) int {
		switch {
		case len(r.Doubted) > 0:
			return 0
		case slices.ContainsFunc(r.Verdicts, func(v readiness.Verdict) bool { return v.WasReady }):
			return 1
		}
		return 2
	}
	slices.SortFunc(reports, func(a, b readiness.NodeReport) int {
		return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.Name, b.Name))
	})
	for i, r := range reports {
		encoded, err := json.Marshal(r)
		bytes -= len(encoded) + len(",")
		if bytes < 0 || err != nil {
			return Profile{Truncated: true, Nodes: reports[:i]}
		}
	}
	return Profile{Nodes: reports}
}

// In returns the view in the status ConfigMap, or nil.
func In(status *corev1.ConfigMap) *View {
	var view View
	if json.Unmarshal([]byte(status.Data[Key]), &view) != nil {
		return nil
	}
	return &view
}
