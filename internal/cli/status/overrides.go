package status

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/daemongate/daemongate/internal/cli/output"
	"github.com/daemongate/daemongate/internal/install/overrides"
)

func (r *report) addOverrides(stored overrides.Contents) {
	r.Overrides = slices.SortedFunc(maps.Values(stored.InForce), func(a, b overrides.Entry) int { return cmp.Compare(a.String(), b.String()) })
	r.InvalidOverrides = map[string]string{}
	for key, err := range stored.Faults {
		r.InvalidOverrides[key] = err.Error()
	}
}

func (r *report) drawOverrides(s *output.Screen) {
	var rows [][]string
	for _, e := range r.Overrides {
		rows = append(rows, []string{e.Agent, e.Nodes(), duration.HumanDuration(e.Until.Sub(s.Now)), e.By, e.Reason})
	}
	if len(rows) > 0 {
		s.Table("OPEN FOR AGENT|ON|ENDS IN|BY|REASON", rows)
	}
	for _, key := range slices.Sorted(maps.Keys(r.InvalidOverrides)) {
		s.Paragraph(fmt.Sprintf("Key %s of ConfigMap %s is ignored: %s", key, overrides.Name, r.InvalidOverrides[key]))
	}
}
