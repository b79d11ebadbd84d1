package policy

import (
	"iter"
	"math/bits"
)

const wordBits = 64

// Set is a set of agents, by their index in Policy.Agents. It is two words: one for
// the most agents that a configuration may list, and one for the detected presets.
type Set struct{ low, high uint64 }

// Only returns the set of the one agent.
func Only(agent int) Set {
	if agent < wordBits {
		return Set{low: 1 << agent}
	}
	return Set{high: 1 << (agent - wordBits)}
}

// Before returns the agents that start before the given one.
func Before(agent int) Set { return Set{1<<agent - 1, 1<<max(agent-wordBits, 0) - 1} }

// Add puts the agent in the set.
func (s *Set) Add(agent int) { *s = s.Union(Only(agent)) }

// Remove takes the agent out of the set.
func (s *Set) Remove(agent int) { *s = s.Without(Only(agent)) }

// Union returns the agents that are in either set.
func (s Set) Union(other Set) Set { return Set{s.low | other.low, s.high | other.high} }

// Intersect returns the agents that are in both sets.
func (s Set) Intersect(other Set) Set { return Set{s.low & other.low, s.high & other.high} }

// Without returns the agents that are not in the other set.
func (s Set) Without(other Set) Set { return Set{s.low &^ other.low, s.high &^ other.high} }

// IsEmpty reports whether the set has no agent.
func (s Set) IsEmpty() bool { return s == Set{} }

// Overlaps reports whether an agent is in both sets.
func (s Set) Overlaps(other Set) bool { return !s.Intersect(other).IsEmpty() }

// Has reports whether the agent is in the set.
func (s Set) Has(agent int) bool { return s.Overlaps(Only(agent)) }

// First returns the earliest agent of a set that is not empty.
func (s Set) First() int {
	if s.low != 0 {
		return bits.TrailingZeros64(s.low)
	}
	return wordBits + bits.TrailingZeros64(s.high)
}

// Each yields the agents in start-up order.
func (s Set) Each() iter.Seq[int] {
	return func(yield func(int) bool) {
		for rest := s; !rest.IsEmpty(); rest.Remove(rest.First()) {
			if !yield(rest.First()) {
				return
			}
		}
	}
}
