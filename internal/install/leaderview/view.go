// Package leaderview is what the leading scheduler publishes of its verdicts, so that kubectl daemongate
// can agree with it. No scheduler reads it, and only this version's format is promised.
package leaderview

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/daemongate/daemongate/internal/readiness"
)

const (
	// Key is the ConfigMap key that holds the view.
	Key = "view.json"
	// Heartbeat is how often the view is written while nothing changes.
	Heartbeat = 10 * time.Second
	// MaxAge is how far a view may be behind its leader's last renewal of the Lease.
	MaxAge = 3 * Heartbeat

	// MaxBytes limits the size of the node reports, summed over all profiles.
	MaxBytes = 256 << 10
)

// Name returns the name of the status ConfigMap, which is in the Lease's namespace.
func Name(lease string) string { return lease + "-status" }

// View is the content of the ConfigMap.
type View struct {
	// Leader is the Lease's holderIdentity.
	Leader string    `json:"leader"`
	Time   time.Time `json:"time"`
	// Blind says that a watch is down, so that the leader binds nothing.
	Blind    bool               `json:"blind,omitempty"`
	Profiles map[string]Profile `json:"profiles"`
	Support  Support            `json:"support"`
}

// Support is the Kubernetes version and features that the leader supports.
type Support struct {
	// BuiltFor is a minor version, such as 1.37.
	BuiltFor string `json:"builtFor"`
	// FeatureGates are the enabled gates that affect where a pod may go.
	FeatureGates []string `json:"featureGates,omitempty"`
}

// Profile is the verdicts of one schedulerName.
type Profile struct {
	// Args is the digest of the profile's args.
	Args  string `json:"args"`
	Audit bool   `json:"audit,omitempty"`
	// Truncated says that some nodes were left out to fit MaxBytes, so a node that is not listed may still be unready.
	Truncated bool                   `json:"truncated,omitempty"`
	Nodes     []readiness.NodeReport `json:"nodes"`
}

// NewProfile returns a Profile with as many reports as fit into bytes. Nodes that have rebooted, or whose agent was ready before,
// come first, because the CLI cannot work those out from timestamps.
func NewProfile(reports []readiness.NodeReport, bytes int) Profile {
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

// Patch sets some keys of the status ConfigMap, and leaves the rest.
func Patch(ctx context.Context, configMaps corev1client.ConfigMapInterface, name string, data map[string]string) error {
	patch, err := json.Marshal(map[string]map[string]string{"data": data})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, Heartbeat)
	defer cancel()
	_, err = configMaps.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
