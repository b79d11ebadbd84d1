package feature

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/client-go/tools/events"

	"github.com/daemongate/daemongate/test/build"
)

func TestADecisionIsReportedOnceUntilItChanges(t *testing.T) {
	const blind = "(a watch is down)"
	for name, c := range map[string]struct{ looks, want []string }{
		"it holds":               {[]string{"Waiting", "Waiting"}, []string{"Waiting"}},
		"it changes":             {[]string{"Waiting", "Halted", "Waiting"}, []string{"Waiting", "Halted", "Waiting"}},
		"it ends and comes back": {[]string{"Waiting", "", "Waiting"}, []string{"Waiting", "Waiting"}},
		"a look is skipped":      {[]string{"Waiting", blind, "Waiting"}, []string{"Waiting"}},
		"it is final":            {[]string{"Replaced", "Waiting", "Halted"}, []string{"Replaced"}},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(len(c.looks))*time.Second-time.Millisecond)
			defer cancel()
			began, recorder := time.Now(), events.NewFakeRecorder(10)
			outcome := func() string { return c.looks[time.Since(began)/time.Second] }
			Feature{Period: time.Second, Look: func(context.Context) []Decision {
				if outcome() == "" {
					return nil
				}
				return []Decision{{Object: build.Node("n").Node, Outcome: outcome(), Note: outcome(), Final: outcome() == "Replaced"}}
			}}.Run(ctx, func(context.Context) error {
				if outcome() == blind {
					return errors.New(blind)
				}
				return nil
			}, recorder)

			close(recorder.Events)
			var got []string
			for event := range recorder.Events {
				got = append(got, strings.TrimSpace(event))
			}
			assert.Equal(t, c.want, got, name)
		})
	}
}
