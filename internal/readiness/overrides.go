package readiness

import (
	"slices"
	"time"

	"github.com/daemongate/daemongate/internal/deadline"
	"github.com/daemongate/daemongate/internal/policy"
)

// SetOverrides replaces the overrides. Each expires at its Until time, without another call.
func (t *Tracker) SetOverrides(overrides []policy.Override) {
	t.update(func(m moment) { t.setOverrides(overrides, m) })
}

func (t *Tracker) setOverrides(overrides []policy.Override, m moment) {
	t.overrides, t.overrideEnds = nil, time.Time{}
	for _, o := range overrides {
		if m.now.Before(o.Until) {
			t.overrides, t.overrideEnds = append(t.overrides, o), deadline.Earliest(t.overrideEnds, o.Until)
		}
	}
	for _, n := range t.nodes {
		t.evaluate(n, t.policy.All(), m)
	}
}

// overridden returns the verdict, failing open if an override covers its agent on the node.
// ds is set for a verdict on one DaemonSet, which an override for its own agent covers too.
func (t *Tracker) overridden(v Verdict, n *node, ds *daemonSet, now time.Time) Verdict {
	if v.State == Ready || len(t.overrides) == 0 {
		return v
	}
	names := []string{v.Agent, v.DaemonSet}
	if ds != nil {
		names = append(append(names, ds.name), t.policy.Names(ds.agents)...)
		if ds.preset != nil {
			names = append(names, ds.preset.Name)
		}
	}
	// A pod that is bound where its agent never runs will never get it. So only an override by node name or selector opens such a node.
	if slices.ContainsFunc(t.overrides, func(o policy.Override) bool {
		return o.Opens(n.object, now, names...) && (v.State != Excluded || o.ChoosesNodes())
	}) {
		v.FailOpen = Overridden
	}
	return v
}
