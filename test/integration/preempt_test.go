package integration

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/daemongate/daemongate/test/build"
)

func TestAPreemptedHoldIsTriedAgain(t *testing.T) {
	s, cni := withCNI(t, "")
	s.join(build.Node("new"), cni)
	held := build.Pod("held").CPU("3").Needs(cni)
	s.create(highPriority(), build.Pod("victim").CPU("1").On("new"), held)
	s.holds(1)

	urgent := build.Pod("urgent").CPU("4").PriorityClass("high").Annotate(skip, "*")
	s.create(urgent)
	s.isBound("new", urgent)
	s.metricIs(holdsEnded("preempted"), 1)
	s.waits("agent cni", held)

	s.joinReady(build.Node("other"), cni)
	s.isBound("other", held)
	// As preemption's victim it would have been deleted, had its hold ended a moment earlier.
	s.eventually(func(t *assert.CollectT) { assert.NotEmpty(t, s.events(t, "Preempted", "victim")) })
	assert.Empty(t, s.events(t, "Preempted", "held"))
}
