// Package leadership tells a plugin whether its scheduler leads, which the
// framework does not.
package leadership

import (
	"bytes"
	"context"
	"sync"
	"time"

	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/utils/clock"
)

// Lease knows until when this process certainly leads. A nil Lease always leads.
type Lease struct {
	clock clock.PassiveClock

	mu     sync.Mutex
	always bool
	until  time.Time
	// othersUntil is when another replica's hold on the Lease expires, going by the last renewal that this process saw.
	othersUntil time.Time
	changed     chan struct{}
}

// NewLease returns a Lease that is not held.
func NewLease(clk clock.PassiveClock) *Lease {
	return &Lease{clock: clk, changed: make(chan struct{})}
}

// Wait blocks until this process leads, or ctx ends. A leader that was frozen must first renew its Lease: another may have taken over.
func (l *Lease) Wait(ctx context.Context) error {
	for l != nil {
		l.mu.Lock()
		held, changed := l.held(), l.changed
		l.mu.Unlock()
		if held {
			break
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-changed:
		}
	}
	return nil
}

// held reports whether this process leads. The caller must hold the lock.
func (l *Lease) held() bool { return l.always || l.clock.Now().Before(l.until) }

// IsHeld reports whether this process leads.
func (l *Lease) IsHeld() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.held()
}

// AnyoneLeads reports whether this process leads, or has seen another renew the Lease within its duration.
func (l *Lease) AnyoneLeads() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.held() || l.clock.Now().Before(l.othersUntil)
}

// HoldAlways marks the Lease as held for good, for a scheduler that runs without leader election.
func (l *Lease) HoldAlways() { l.change(func() { l.always = true }) }

func (l *Lease) change(apply func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	apply()
	close(l.changed)
	l.changed = make(chan struct{})
}

// Observe wraps an elector's lock, so that each renewal marks the Lease as held for the duration valid.
func (l *Lease) Observe(lock resourcelock.Interface, valid time.Duration) resourcelock.Interface {
	return &observedLock{Interface: lock, lease: l, valid: valid}
}

type observedLock struct {
	resourcelock.Interface
	lease *Lease
	valid time.Duration
	// lastRead is nil until the first Get. A record that has not been seen to change may be a dead leader's.
	lastRead []byte
}

func (o *observedLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := o.Interface.Get(ctx)
	if err != nil {
		return record, raw, err
	}
	o.lease.change(func() {
		if record.HolderIdentity == "" || record.HolderIdentity == o.Identity() {
			o.lease.othersUntil = time.Time{}
		} else if o.lastRead != nil && !bytes.Equal(raw, o.lastRead) {
			o.lease.othersUntil = o.lease.clock.Now().Add(time.Duration(record.LeaseDurationSeconds) * time.Second)
		}
		o.lastRead = raw
	})
	return record, raw, nil
}

func (o *observedLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return o.write(ctx, record, o.Interface.Create)
}

func (o *observedLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return o.write(ctx, record, o.Interface.Update)
}

func (o *observedLock) write(ctx context.Context, record resourcelock.LeaderElectionRecord,
	write func(context.Context, resourcelock.LeaderElectionRecord) error,
) error {
	until := o.lease.clock.Now().Add(o.valid)
	if record.HolderIdentity != o.Identity() {
		// The elector is stepping down, and a standby may lead before the call returns.
		o.lease.change(func() { o.lease.until = time.Time{} })
		return write(ctx, record)
	}
	if err := write(ctx, record); err != nil {
		return err
	}
	o.lease.change(func() { o.lease.until = until })
	return nil
}
