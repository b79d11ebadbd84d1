package agentreadiness

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/daemongate/daemongate/test/build"
)

func TestTheOldestHoldsEndOnceTooManyEventsHavePassed(t *testing.T) {
	w, _ := warmingWorld(t, cniArgs)
	pass := func(events int) {
		for range events {
			w.countEvent()
		}
		w.settle()
	}
	old := w.pod(build.Pod("old"))
	pass(0)
	pass(maxEventsPerHold / 2)
	young := w.pod(build.Pod("young"))
	pass(0)
	pass(maxEventsPerHold/2 + eventsPerCheck)

	assert.Contains(t, w.framework.messages[old.UID], eventLimit.what)
	assert.NotContains(t, w.framework.messages[young.UID], eventLimit.what)
	assert.Equal(t, 2, w.ledger.heldPods())
}

func TestHoldsThatTimeOutTogetherEndInTurnAndAreReleasedMeanwhile(t *testing.T) {
	w, cni := warmingWorld(t, cniArgs)
	pods := w.pods(100, build.Pod("web").CPU("10m"))
	w.settle()
	require.Equal(t, 100, w.ledger.heldPods())
	before := w.framework.cycles

	w.advance(w.policy.HoldTimeout)
	w.settle()
	const perTick = int(expiryTick / expiryInterval)
	assert.Equal(t, expiryBurst+perTick, w.framework.cycles-before)
	w.advance(expiryTick)
	w.settle()
	assert.Equal(t, expiryBurst+2*perTick, w.framework.cycles-before)

	w.agentIs(build.Ready, "new", cni)
	w.settle()
	assert.Equal(t, expiryBurst+2*perTick, w.framework.cycles-before)
	for _, pod := range pods {
		assert.Equal(t, "new", w.nodeOf(pod))
	}
}

func TestNoHoldWaitsLongForItsTurn(t *testing.T) {
	for _, held := range []int{1, 4000, 150_000} {
		t.Run(fmt.Sprint(held), func(t *testing.T) {
			l, now := &ledger{held: held}, time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
			var turn time.Time
			for range 200_000 {
				turn = l.takeTurn(now)
			}
			assert.Equal(t, now.Add(maxExpiryDelay), turn)
		})
	}
}

func TestAHeldPodIsMarkedForARetryFromTheStart(t *testing.T) {
	w, _ := warmingWorld(t, cniArgs)
	pod := w.pod(build.Pod("web"))
	w.settle()
	assert.True(t, w.framework.attempts[pod.UID].retry, "or the queue weighs every event of the hold when it ends")
}

func TestAHeldPodKeepsNoListOfNodes(t *testing.T) {
	w, _ := warmingWorld(t, cniArgs)
	pod := w.pod(build.Pod("web"))
	w.settle()
	state := readState(w.framework.attempts[pod.UID].state)
	assert.Empty(t, state.nodes)
	assert.Empty(t, state.suspects)
}
