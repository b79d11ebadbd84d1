package replace

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/internal/controller/view"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/test/build"
)

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func joined(name string, at time.Duration, state readiness.State) node {
	object := build.Node(name).Label(view.PoolLabel, "pool").Node
	object.CreationTimestamp = metav1.NewTime(start.Add(at))
	return node{object, []readiness.Verdict{{Agent: "cni", State: state, Runs: true, NeverReady: state != readiness.Ready}}}
}

func TestAPoolsLimits(t *testing.T) {
	old, leaving := joined("old", -time.Hour, readiness.Stuck), joined("leaving", -time.Hour, readiness.Stuck)
	leaving.DeletionTimestamp = &metav1.Time{Time: start}
	draining := node{leaving.Node, []readiness.Verdict{{Agent: "cni", State: readiness.Stuck, Runs: true}}}
	for name, c := range map[string]struct {
		replacements int
		since        time.Duration
		others       []node
		want         string
	}{
		"nothing was tried":             {want: ""},
		"another is leaving":            {others: []node{leaving}, want: "Waiting"},
		"no result yet":                 {1, time.Minute, []node{joined("new", time.Second, readiness.Warming)}, "Waiting"},
		"an old node is no result":      {1, time.Minute, []node{joined("older", -time.Second, readiness.Ready)}, "Waiting"},
		"the replacement came up":       {2, time.Minute, []node{joined("new", 0, readiness.Ready)}, ""},
		"the replacement is stuck":      {1, time.Hour, []node{joined("new", 0, readiness.Stuck)}, reasonHalted},
		"one good node hides nothing":   {1, time.Hour, []node{joined("good", 0, readiness.Ready), joined("bad", time.Minute, readiness.Stuck)}, reasonHalted},
		"a later fault is a new one":    {1, 2 * time.Hour, []node{joined("good", 0, readiness.Ready), joined("bad", time.Hour, readiness.Stuck)}, ""},
		"an old node is being drained":  {others: []node{draining}, want: ""},
		"no replacement was needed":     {1, launchTime, nil, ""},
		"two have had no result at all": {2, 1000 * time.Hour, nil, reasonHalted},
	} {
		records := ledger{}
		if c.replacements > 0 {
			records["pool"] = record{c.replacements, metav1.NewTime(start), metav1.NewTime(start), false}
		}
		s := newSurvey(append(c.others, old), start.Add(c.since))
		got := ""
		if obstacle := s.limit("pool", s.settle(records)); obstacle != nil {
			got = obstacle.Reason
		}
		assert.Equal(t, c.want, got, name)
	}
}

func TestNoBadRolloutLeadsToALoopOfLaunches(t *testing.T) {
	most := 0
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		nodes, records, replacements := []node{joined("healthy", -time.Hour, readiness.Ready)}, ledger{}, 0
		for step, now := 0, time.Duration(0); step < 100; step, now = step+1, now+time.Duration(1+random.IntN(1200))*time.Second {
			// Nodes join, turn stuck and are deleted by others, at any pace.
			switch i := random.IntN(len(nodes)); {
			case random.IntN(3) == 0:
				nodes = append(nodes, joined(fmt.Sprint(step), now, readiness.Warming))
			case i > 0 && random.IntN(3) == 0:
				nodes = slices.Delete(nodes, i, i+1)
			case i > 0:
				nodes[i].verdicts[0].State = readiness.Stuck
			}
			s := newSurvey(nodes, start.Add(now))
			records = s.settle(records)
			for _, n := range s.stuck {
				if s.limit("pool", records) == nil {
					records.add("pool", s.now)
					replacements++
					nodes = slices.DeleteFunc(nodes, func(other node) bool { return other.Node == n.Node })
				}
			}
		}
		require.LessOrEqual(t, replacements, maxInARow, "seed %d", seed)
		most = max(most, replacements)
	}
	assert.Equal(t, maxInARow, most, "no history reached the limit")
}
