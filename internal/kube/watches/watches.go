// Package watches knows whether the watches behind our verdicts are connected.
// An informer whose watch is down backs off for up to a minute without a word,
// while bindings go through on what it last saw.
package watches

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"path"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/clock"
)

const (
	// catchUp is the time that a new watch gets to deliver what the last one missed.
	catchUp = 200 * time.Millisecond
	// patience is how long Wait blocks. It covers an ordinary reconnection.
	patience = 5 * time.Second
	// renewal is the longest gap between two watches that counts as routine. After such a gap there is little to catch up on.
	renewal = time.Second
)

// Monitor tracks whether watches are connected. It is safe for concurrent use. A nil Monitor finds every watch connected.
type Monitor struct {
	clock clock.PassiveClock

	mu      sync.Mutex
	streams map[string]*streams
	// recovered is when a watch last came back from a longer gap than a renewal.
	recovered time.Time
}

type streams struct {
	open int
	// since is when open last rose from 0, or fell to 0.
	since time.Time
}

// NewMonitor returns a Monitor for the watches of some resources, such as "pods".
func NewMonitor(clk clock.PassiveClock, resources ...string) *Monitor {
	m := &Monitor{clock: clk, streams: map[string]*streams{}}
	for _, resource := range resources {
		m.streams[resource] = &streams{}
	}
	return m
}

// Connected reports whether every watch is connected, and has had time to catch up.
func (m *Monitor) Connected() bool { return m == nil || m.behind() == "" }

// Wait blocks until every watch is connected. After a few seconds it returns an error that names one which is down.
func (m *Monitor) Wait(ctx context.Context) error {
	if m.Connected() {
		return nil
	}
	var behind string
	if wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, patience, true, func(context.Context) (bool, error) {
		behind = m.behind()
		return behind == "", nil
	}) != nil {
		return fmt.Errorf("daemongate cannot see whether agents are ready: its watch of %s is down", behind)
	}
	return nil
}

// Recovering reports whether a watch that Wait has just waited for may have been down for long. Its informer can then still be behind.
func (m *Monitor) Recovering() bool {
	if m == nil {
		return false
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.clock.Since(m.recovered) < patience+catchUp
}

func (m *Monitor) behind() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	for resource, s := range m.streams {
		if s.open == 0 || m.clock.Since(s.since) < catchUp {
			return resource
		}
	}
	return ""
}

// Observe wraps the transport of the informers' client, so that the Monitor sees its watches open and end.
func (m *Monitor) Observe(inner http.RoundTripper) http.RoundTripper { return transport{m, inner} }

type transport struct {
	*Monitor
	inner http.RoundTripper
}

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.inner.RoundTrip(request)
	s := t.streams[path.Base(request.URL.Path)]
	if err != nil || s == nil || response.StatusCode != http.StatusOK || request.URL.Query().Get("watch") != "true" {
		return response, err
	}
	count := func(delta int) {
		t.mu.Lock()
		defer t.mu.Unlock()
		now := t.clock.Now()
		if s.open == 0 && now.Sub(s.since) > renewal {
			t.recovered = now
		}
		if s.open == 0 || s.open+delta == 0 {
			s.since = now
		}
		s.open += delta
	}
	body := &stream{ReadCloser: response.Body, count: count}
	if request.URL.Query().Get("sendInitialEvents") != "true" {
		body.enter(current)
	}
	response.Body = body
	return response, nil
}

// WrappedRoundTripper lets client-go reach the connections below.
func (t transport) WrappedRoundTripper() http.RoundTripper { return t.inner }

type phase int

const (
	// A stream that begins by listing changes no cache until the bookmark that ends the list.
	listing phase = iota
	current
	ended
)

var endOfList = []byte(metav1.InitialEventsAnnotationKey)

type stream struct {
	io.ReadCloser
	count func(delta int)
	// tail is the end of what has been read while listing, in case a read splits the bookmark.
	tail []byte

	mu    sync.Mutex
	phase phase
}

// enter moves the stream to the next phase, never backwards, and returns the phase that it is in.
func (s *stream) enter(next phase) phase {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.phase == listing && next == current:
		s.count(+1)
	case s.phase == current && next == ended:
		s.count(-1)
	}
	s.phase = max(s.phase, next)
	return s.phase
}

func (s *stream) Read(p []byte) (int, error) {
	n, err := s.ReadCloser.Read(p)
	if err != nil {
		s.enter(ended)
	} else if s.enter(listing) == listing {
		s.tail = append(s.tail, p[:n]...)
		if bytes.Contains(s.tail, endOfList) {
			s.enter(current)
		}
		s.tail = append(s.tail[:0], s.tail[max(0, len(s.tail)-len(endOfList)):]...)
	}
	return n, err
}

func (s *stream) Close() error {
	s.enter(ended)
	return s.ReadCloser.Close()
}
