// Package deadline orders keys by when they are due. Unlike a delaying work
// queue it has no goroutine and reads no clock, so its users stay deterministic.
package deadline

import (
	"container/heap"
	"time"
)

// Queue holds one deadline for each key. The zero value is an empty queue.
// It is not safe for concurrent use.
type Queue[K comparable] struct {
	order entries[K]
	byKey map[K]*entry[K]
}

// Set replaces the key's deadline. The zero time removes it.
func (q *Queue[K]) Set(key K, due time.Time) {
	e, queued := q.byKey[key]
	switch {
	case queued && due.IsZero():
		heap.Remove(&q.order, e.position)
		delete(q.byKey, key)
	case queued:
		e.due = due
		heap.Fix(&q.order, e.position)
	case !due.IsZero():
		if q.byKey == nil {
			q.byKey = map[K]*entry[K]{}
		}
		q.byKey[key] = &entry[K]{key: key, due: due}
		heap.Push(&q.order, q.byKey[key])
	}
}

// Next returns the earliest deadline, or the zero time.
func (q *Queue[K]) Next() time.Time {
	if len(q.order) == 0 {
		return time.Time{}
	}
	return q.order[0].due
}

// PopDue removes and returns the keys that are due at now, earliest first.
func (q *Queue[K]) PopDue(now time.Time) []K {
	var due []K
	for len(q.order) > 0 && !q.order[0].due.After(now) {
		key := q.order[0].key
		q.Set(key, time.Time{})
		due = append(due, key)
	}
	return due
}

// Earliest returns the earlier of two deadlines, where the zero time is never.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}

type entry[K comparable] struct {
	key      K
	due      time.Time
	position int
}

type entries[K comparable] []*entry[K]

func (h *entries[K]) Len() int           { return len(*h) }
func (h *entries[K]) Less(i, j int) bool { return (*h)[i].due.Before((*h)[j].due) }

func (h *entries[K]) Swap(i, j int) {
	s := *h
	s[i], s[j] = s[j], s[i]
	s[i].position, s[j].position = i, j
}

func (h *entries[K]) Push(item any) {
	e := item.(*entry[K])
	e.position = len(*h)
	*h = append(*h, e)
}

func (h *entries[K]) Pop() any {
	last := len(*h) - 1
	e := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	return e
}
