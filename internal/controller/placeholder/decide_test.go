package placeholder

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/internal/controller/view"
	"github.com/daemongate/daemongate/internal/install/placeholders"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/test/build"
)

const stuckAfter = 5 * time.Minute

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// joined returns a node that one pod waits for, unless it is Ready.
func joined(at time.Duration, state readiness.State) node {
	n := node{Node: build.Node("n").Node, stuckAfter: stuckAfter}
	n.CreationTimestamp = metav1.NewTime(start.Add(at))
	if state != readiness.Ready {
		n.blockers, n.waiting = []readiness.Verdict{{State: state}}, []view.Size{{MilliCPU: 1000}}
	}
	return n
}

func TestWhatTheAutoscalerIsShown(t *testing.T) {
	open, warming, broken := joined(0, readiness.Ready), joined(0, readiness.Warming), joined(0, readiness.Stuck)
	unwanted, serving := warming, broken
	impatient := broken
	impatient.stuckAfter = time.Minute
	unwanted.waiting, serving.hasServed = nil, true
	for name, c := range map[string]struct {
		group []node
		want  string
	}{
		"a warming node keeps room for its pods":  {[]node{open, warming}, "[ Partial]"},
		"one that no pod waits for looks full":    {[]node{unwanted}, "[Full]"},
		"two stuck nodes are replaced on trust":   {[]node{open, broken, broken, broken}, "[ Full Full Waiting]"},
		"any number, once a new node has come up": {[]node{broken, broken, broken, open}, "[Full Full Full ]"},
		"a node that has served is no failed try": {[]node{serving, serving, serving, broken}, "[Full Full Full Full]"},
		"a replacement that is stuck halts":       {[]node{broken, broken, broken, joined(stuckAfter, readiness.Stuck)}, "[Full Full Halted Halted]"},
		"so it does by an agent's own stuckAfter": {[]node{impatient, impatient, joined(time.Minute, readiness.Stuck)}, "[Full Full Halted]"},
		"one that is still warming does not":      {[]node{broken, broken, broken, joined(stuckAfter, readiness.Warming)}, "[Full Full Waiting Partial]"},
	} {
		assert.Equal(t, c.want, fmt.Sprint(decide(c.group)), name)
	}
}

func TestABadRolloutAddsAtMostTwoNodesToAGroup(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		group, wanted := slices.Repeat([]node{joined(-time.Hour, readiness.Ready)}, random.IntN(3)), 1+random.IntN(20)
		old := len(group)
		for now := time.Duration(0); now < 3*time.Hour; now += time.Duration(1+random.IntN(200)) * time.Second {
			for i := old; i < len(group); i++ {
				if start.Add(now).Sub(group[i].CreationTimestamp.Time) >= stuckAfter {
					group[i].blockers[0].State = readiness.Stuck
				}
			}
			// The autoscaler adds a node, at its own pace, while it sees too few with room.
			if withRoom := slices.DeleteFunc(decide(group)[old:], func(d placeholders.Decision) bool { return d == placeholders.Full }); len(withRoom) < wanted {
				group = append(group, joined(now, readiness.Warming))
			}
		}
		require.Len(t, group, old+wanted+maxUnproven, "seed %d", seed)
		require.Contains(t, decide(group), placeholders.Halted, "seed %d", seed)
	}
}

func TestRoomLeft(t *testing.T) {
	free, pod := view.Size{MilliCPU: 4000, Memory: 8 << 30}, view.Size{MilliCPU: 1500, Memory: 1 << 30}
	left := roomLeft(free, []view.Size{pod, pod})
	assert.Equal(t, "1 6Gi", left.Cpu().String()+" "+left.Memory().String())
	assert.Nil(t, roomLeft(free, []view.Size{pod, pod, pod}))
}

func TestAPlaceholderStaysAwayOnlyFromANodeThatTheAutoscalerMarks(t *testing.T) {
	var l lifts
	atMinimum, removable := build.Node("at-minimum"), build.Node("removable")
	atMinimum.UID, removable.UID = "a", "b"
	var liftedIn []int
	for loop := range retryLoops + 1 {
		// Looks are more frequent than loops.
		for range 3 {
			l.beginLook(start.Add(time.Duration(loop) * time.Second))
			assert.True(t, l.try(removable.Node), "loop %d", loop)
			if l.try(atMinimum.Node) {
				liftedIn = append(liftedIn, loop)
			}
		}
		if loop == 1 {
			removable.Taint(candidateTaint, corev1.TaintEffectPreferNoSchedule)
		}
	}
	assert.Equal(t, []int{0, 1, 2, retryLoops}, slices.Compact(liftedIn))
}
