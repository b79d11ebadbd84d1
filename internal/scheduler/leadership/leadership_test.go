package leadership

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	clocktesting "k8s.io/utils/clock/testing"
)

type fakeLock struct {
	resourcelock.Interface
	update func() error
	record resourcelock.LeaderElectionRecord
}

func (f *fakeLock) Get(context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	return &f.record, []byte(f.record.HolderIdentity + f.record.RenewTime.String()), nil
}

func (*fakeLock) Identity() string { return "us" }

func (f *fakeLock) Update(context.Context, resourcelock.LeaderElectionRecord) error {
	return f.update()
}

func TestALeaseIsHeldFromEachRenewalsStartUntilItMayHavePassedOn(t *testing.T) {
	clock := clocktesting.NewFakeClock(time.Now())
	lease, inner := NewLease(clock), &fakeLock{}
	lock := lease.Observe(inner, 10*time.Second)
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	held := func() bool { return lease.Wait(impatient) == nil }
	write := func(holder string, takes time.Duration, err error) {
		inner.update = func() error { clock.Step(takes); return err }
		require.Equal(t, err, lock.Update(t.Context(), resourcelock.LeaderElectionRecord{HolderIdentity: holder}))
	}

	assert.False(t, held(), "a standby")
	write("us", 0, errors.New("conflict"))
	assert.False(t, held(), "a failed attempt")

	waited := make(chan error)
	go func() { waited <- lease.Wait(t.Context()) }()
	write("us", 0, nil)
	require.NoError(t, <-waited)

	clock.Step(10 * time.Second)
	assert.False(t, held(), "frozen between renewals")
	write("us", 10*time.Second, nil)
	assert.False(t, held(), "frozen during a renewal")
	write("us", 0, nil)
	assert.True(t, held())
	write("", 0, nil)
	assert.False(t, held(), "stepped down")

	assert.NoError(t, (*Lease)(nil).Wait(impatient), "another scheduler build has no Lease")
}

func TestAStandbyBelievesInALeaderOnlyWhileItSeesRenewals(t *testing.T) {
	clock := clocktesting.NewFakeClock(time.Now())
	lease, inner := NewLease(clock), &fakeLock{record: resourcelock.LeaderElectionRecord{HolderIdentity: "them", LeaseDurationSeconds: 15}}
	lock := lease.Observe(inner, 10*time.Second)
	leadsAfter := func(d time.Duration) bool {
		clock.Step(d)
		_, _, err := lock.Get(t.Context())
		require.NoError(t, err)
		return lease.AnyoneLeads()
	}
	renew := func() { inner.record.RenewTime.Time = clock.Now() }

	assert.False(t, leadsAfter(0), "the first record may be a dead leader's")
	renew()
	assert.True(t, leadsAfter(time.Second))
	assert.True(t, leadsAfter(14*time.Second))
	assert.False(t, leadsAfter(time.Second), "no renewal for the Lease's duration")
	renew()
	assert.True(t, leadsAfter(time.Second))
	inner.record.HolderIdentity = ""
	assert.False(t, leadsAfter(time.Second), "the leader has stepped down")
}
