package readiness

import (
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/sets"
)

// nodeSet is a set of node names that every scheduling cycle reads, and that seldom changes.
type nodeSet struct {
	names sets.Set[string]
	// copied is what readers were last given.
	copied atomic.Pointer[sets.Set[string]]
}

func newNodeSet() *nodeSet { return &nodeSet{names: sets.New[string]()} }

// set adds or removes a name. The caller must hold the Tracker's write lock.
func (s *nodeSet) set(name string, member bool) {
	switch {
	case member == s.names.Has(name):
		return
	case member:
		s.names.Insert(name)
	default:
		s.names.Delete(name)
	}
	s.copied.Store(nil)
}

// snapshot returns a copy of the set that never changes, and is never nil. The caller must hold the Tracker's read lock.
func (s *nodeSet) snapshot() sets.Set[string] {
	names := s.copied.Load()
	if names == nil {
		names = new(s.names.Clone())
		s.copied.Store(names)
	}
	return *names
}
