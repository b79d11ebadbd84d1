// Package autoscaler reads the status ConfigMap that Cluster Autoscaler writes after each of its loops.
// Where the cloud provider runs the autoscaler, that ConfigMap is the only sign of it.
package autoscaler

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

const (
	// Selector picks the ConfigMaps that have the status.
	Selector = "metadata.name=cluster-autoscaler-status"

	updatedAnnotation = "cluster-autoscaler.kubernetes.io/last-updated"
	updatedLayout     = "2006-01-02 15:04:05.999999999 -0700 MST"
	// An autoscaler that crashed leaves its status behind. One that runs restarts itself after ten minutes without a loop.
	goneAfter = 15 * time.Minute
)

// Status is that of a running autoscaler.
type Status struct {
	// Updated is when its last loop began.
	Updated time.Time
	text    string
}

// Find returns the status of the cluster's autoscaler, or nil if none runs.
// A tenant can make such a ConfigMap too, so the one in kube-system comes first, and then the oldest.
func Find(configMaps []*corev1.ConfigMap, now time.Time) *Status {
	rank := func(c *corev1.ConfigMap) int64 {
		if c.Namespace == metav1.NamespaceSystem {
			return math.MinInt64
		}
		return c.CreationTimestamp.Unix()
	}
	for _, c := range slices.SortedFunc(slices.Values(configMaps), func(a, b *corev1.ConfigMap) int { return cmp.Compare(rank(a), rank(b)) }) {
		if updated, err := time.Parse(updatedLayout, c.Annotations[updatedAnnotation]); err == nil && now.Sub(updated).Abs() < goneAfter {
			return &Status{updated, c.Data["status"]}
		}
	}
	return nil
}

// MayShrink reports whether a group of so many nodes may be above its minimum size. The status does not say which nodes
// a group has. So this goes by the groups of that size, or by all if there is none.
func (s *Status) MayShrink(nodes int) bool {
	var status struct {
		NodeGroups []struct {
			Health struct {
				NodeCounts struct{ Registered struct{ Total int } }
				MinSize    int
			}
		}
	}
	if err := yaml.Unmarshal([]byte(s.text), &status); err != nil {
		return false
	}
	shrinks := map[int]bool{}
	for _, group := range status.NodeGroups {
		size := group.Health.NodeCounts.Registered.Total
		shrinks[size] = shrinks[size] || size > group.Health.MinSize
	}
	if answer, found := shrinks[nodes]; found {
		return answer
	}
	return slices.Contains(slices.Collect(maps.Values(shrinks)), true)
}
