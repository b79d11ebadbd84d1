package view

import (
	"sync"
	"time"
)

// memo keeps a value for a while, so that several loops share one computation.
type memo[T comparable] struct {
	mu    sync.Mutex
	value T
	at    time.Time
}

// get returns the value. If it is older than maxAge, get first replaces it with the result of next, which is given the old value.
func (m *memo[T]) get(maxAge time.Duration, next func(last T) T) T {
	m.mu.Lock()
	defer m.mu.Unlock()
	if time.Since(m.at) > maxAge {
		m.value = next(m.value)
		m.at = time.Now()
	}
	return m.value
}
