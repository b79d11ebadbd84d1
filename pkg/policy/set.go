package policy

import (
	"iter"
	"math/bits"
)

// Set is a set of agents, by their index in Policy.Agents.
type Set uint64

// Only returns the set of the one agent.
func Only(agent int) Set { return 1 << agent }

// Before returns the agents that are listed before the given one.
func Before(agent int) Set { return 1<<agent - 1 }

// Has reports whether the agent is in the set.
func (s Set) Has(agent int) bool { return s&Only(agent) != 0 }

// First returns the earliest agent of a set that is not empty.
func (s Set) First() int { return bits.TrailingZeros64(uint64(s)) }

// Each yields the agents in start-up order.
func (s Set) Each() iter.Seq[int] {
	return func(yield func(int) bool) {
		for rest := s; rest != 0; rest &= rest - 1 {
			if !yield(rest.First()) {
				return
			}
		}
	}
}
