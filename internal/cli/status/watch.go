package status

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"k8s.io/utils/clock"

	"github.com/daemongate/daemongate/internal/cli/inquiry"
	"github.com/daemongate/daemongate/internal/cli/session"
	"github.com/daemongate/daemongate/internal/readiness"
)

// pause sleeps for ten times as long as the last read was busy, and at least a second, so that polling spares a large cluster.
func pause(ctx context.Context, clk clock.Clock, busy time.Duration) {
	select {
	case <-ctx.Done():
	case <-clk.After(max(time.Second, 10*busy)):
	}
}

func watchStatus(ctx context.Context, sess *session.Session, o options) error {
	var last *report
	for ctx.Err() == nil {
		r, busy, err := timedStatus(ctx, sess, o)
		switch {
		case ctx.Err() != nil:
		case err != nil && last == nil:
			return err
		case err != nil:
			sess.Warn(session.Advise(err))
		case !reflect.DeepEqual(r, last):
			if separator := map[string]string{"": "\n", "yaml": "---\n"}[sess.Format]; last != nil {
				fmt.Fprint(sess.Out, separator)
			}
			last = r
			if sess.Print(r) != nil {
				return errors.New("cannot write to standard output")
			}
		}
		pause(ctx, sess.Clock, busy)
	}
	return session.FindingsIf(last != nil && last.hasFindings())
}

func awaitStatus(ctx context.Context, sess *session.Session, o options) error {
	for deadline := sess.Clock.Now().Add(o.wait); ; {
		r, busy, err := timedStatus(ctx, sess, o)
		if err != nil {
			return err
		}
		unready := slices.ContainsFunc(r.Agents, func(a agentStatus) bool { return a.Missing }) || slices.ContainsFunc(r.Nodes, func(n nodeStatus) bool {
			return slices.ContainsFunc(n.Blockers, func(b inquiry.Blocker) bool { return b.State != readiness.Excluded })
		})
		if !unready || sess.Clock.Now().After(deadline) {
			return sess.Conclude(r, unready)
		}
		pause(ctx, sess.Clock, busy)
	}
}

// timedStatus runs status, and returns its report and for how long it kept the API server busy.
func timedStatus(ctx context.Context, sess *session.Session, o options) (_ *report, busy time.Duration, _ error) {
	began := sess.Clock.Now()
	r, err := status(ctx, sess, o)
	busy = sess.Clock.Since(began)
	if err == nil {
		// Clear idle, or --watch would see every report as changed.
		busy, r.idle = busy-r.idle, 0
	}
	return r, busy, err
}
