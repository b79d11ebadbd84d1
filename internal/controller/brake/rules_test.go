package brake

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/controller/view"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/test/build"
)

func TestWhatBrakes(t *testing.T) {
	r := rules{time.Hour, func() map[string]sets.Set[string] { return map[string]sets.Set[string]{"pool": sets.New("usual")} }}
	for _, c := range []struct {
		verdict readiness.Verdict
		nodeAge time.Duration
		brakes  bool
	}{
		{readiness.Verdict{State: readiness.Ready}, 0, false},
		{readiness.Verdict{State: readiness.Warming}, 0, true},
		{readiness.Verdict{State: readiness.Missing}, 2 * time.Hour, true},
		{readiness.Verdict{State: readiness.Stuck, Cause: readiness.NoPod}, 2 * time.Hour, true},
		{readiness.Verdict{State: readiness.Stuck, FailOpen: readiness.AfterTimeout}, 0, false},
		{readiness.Verdict{State: readiness.Excluded, Agent: "usual"}, 0, true},
		{readiness.Verdict{State: readiness.Excluded, Agent: "usual"}, 2 * time.Hour, false},
		{readiness.Verdict{State: readiness.Excluded, Agent: "gpu"}, 0, false},
		{readiness.Verdict{State: readiness.Stuck, Cause: readiness.DriverNotRegistered, Agent: "usual"}, 2 * time.Hour, true},
		{readiness.Verdict{State: readiness.Stuck, Cause: readiness.DriverNotRegistered, Agent: "other"}, 2 * time.Hour, false},
	} {
		node := build.Node("new").Label(view.PoolLabel, "pool").Node
		node.CreationTimestamp = metav1.NewTime(time.Now().Add(-c.nodeAge))
		assert.Equal(t, c.brakes, r.firstBraking(node, []readiness.Verdict{c.verdict}) == 0, "%+v", c)
	}
}
