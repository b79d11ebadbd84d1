package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/daemongate/daemongate/test/observer"
)

func TestTheDemoFailsUnlessItShowsTheRaceAndItsCure(t *testing.T) {
	early, timely := side{bindings: []observer.Binding{{Unready: []string{"cni"}}}}, side{bindings: []observer.Binding{{}}}
	assert.NoError(t, (&result{stock: early, gated: timely}).verdict())
	assert.ErrorContains(t, (&result{stock: early, gated: early}).verdict(), "daemongate bound a pod early")
	assert.ErrorContains(t, (&result{stock: timely, gated: timely}).verdict(), "bound no pod early")
	assert.ErrorContains(t, (&result{stock: early, gated: side{nodeWrites: 1}}).verdict(), "wrote to a node")
}
