package stuck

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/test/build"
)

func TestWhichVerdictsKeepANode(t *testing.T) {
	broken := readiness.Verdict{Agent: "cni", State: readiness.Stuck, Runs: true, NeverReady: true}
	for name, c := range map[string]struct {
		other readiness.Verdict
		want  string
	}{
		"a ready agent":                       {readiness.Verdict{State: readiness.Ready, Runs: true}, ""},
		"one that does not run on the node":   {readiness.Verdict{State: readiness.Stuck, Cause: readiness.NodeNotReady, NeverReady: true}, ""},
		"one that only waits for the node":    {readiness.Verdict{State: readiness.Stuck, Cause: readiness.NodeNotReady, Runs: true}, ""},
		"one that has crashed since":          {readiness.Verdict{State: readiness.Stuck, Cause: readiness.CrashLoopBackOff, Runs: true}, "WasReady"},
		"one that a new node would not bring": {readiness.Verdict{State: readiness.Stuck, Runs: true, NeverReady: true}, "BrokenEverywhere"},
		"one that fails open":                 {readiness.Verdict{State: readiness.Stuck, Runs: true, FailOpen: readiness.AfterTimeout}, "FailsOpen"},
	} {
		got := ""
		if obstacle := Check(build.Node("n").Node, []readiness.Verdict{c.other, broken}, nil, sets.New("cni")); obstacle != nil {
			got = obstacle.Reason
		}
		assert.Equal(t, c.want, got, name)
	}
}
