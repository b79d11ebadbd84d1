package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/test/observer"
	"github.com/daemongate/daemongate/test/races"
)

const (
	// unseen is how long daemongate takes to hear of a new pod, plus the time that a binding is in flight, on a busy machine.
	unseen = 500 * time.Millisecond
	// blind is for how long after the API server's restart the stock scheduler may bind from a cache that has no watch.
	blind = 10 * time.Second
)

type raceRound struct {
	stall
	err error
}

// race plays the races with the stock scheduler one after the other, on nodes of their own.
func (w *world) race(ctx, storming context.Context) {
	for i := 0; storming.Err() == nil; i++ {
		from := time.Now()
		err := races.All[(int(*seed%100)+i)%len(races.All)].Play(ctx, w.Cluster, fmt.Sprint("race-", i))
		w.rounds = append(w.rounds, raceRound{stall{from, time.Now()}, err})
	}
}

// isBlind reports whether either scheduler could have been kept from seeing the other at some time in a span.
func (r *result) isBlind(span stall) bool {
	overlaps := func(after time.Duration) func(stall) bool {
		return func(s stall) bool { return s.from.Before(span.to) && s.to.Add(after).After(span.from) }
	}
	return slices.ContainsFunc(r.restarts, overlaps(blind)) || slices.ContainsFunc(r.stalls, overlaps(0))
}

func (r *result) judgeRounds(rounds []raceRound) {
	r.rounds = len(rounds)
	for _, round := range rounds {
		switch {
		case round.err == nil:
		case !errors.Is(round.err, races.ErrLost):
			r.lost = append(r.lost, round.err.Error())
		case r.isBlind(round.stall):
			r.incurable = append(r.incurable, round.err.Error())
		default:
			r.overfilled = append(r.overfilled, round.err.Error())
		}
	}
}

// judgeOverfills records the binds, by either scheduler, that overfilled a node. Yielding cannot prevent one if a scheduler
// was cut off at that time, or the other scheduler's pod got its chance while daemongate's binding was in flight.
func (r *result) judgeOverfills(o *observer.Observer, bindings []observer.Binding) {
	for _, v := range append(o.Violations("daemongate"), o.Violations(corev1.DefaultSchedulerName)...) {
		if v.Rule != observer.Resources && v.Rule != observer.Ports {
			continue
		}
		near := slices.DeleteFunc(slices.Clone(bindings), func(b observer.Binding) bool { return b.Node != v.Node || b.At.After(v.At) || v.At.Sub(b.At) > window })
		finding, excuse := v.At.Format(clockFormat)+" "+v.String(), "a scheduler was cut off"
		if !r.isBlind(stall{v.At.Add(-window), v.At}) {
			excuse = whyUnseen(o, v, near)
		}
		if excuse != "" {
			r.incurable = append(r.incurable, finding+": "+excuse)
			continue
		}
		for _, b := range near {
			finding += fmt.Sprintf("\n    %s %s bound %s, made at %s", b.At.Format(clockFormat), b.Scheduler, b.Pod, b.Created.Format(clockFormat))
		}
		r.overfilled = append(r.overfilled, finding)
	}
}

// whyUnseen says why daemongate could not have known of the other scheduler's part in an overfill, or returns "".
// It goes by our last binding before the overfill, which had the best chance to yield.
func whyUnseen(o *observer.Observer, v observer.Violation, near []observer.Binding) string {
	var ours observer.Binding
	for _, b := range near {
		if b.Scheduler != corev1.DefaultSchedulerName && (b.Pod == v.Pod || (ours.Pod != v.Pod && b.At.After(ours.At))) {
			ours = b
		}
	}
	for _, theirs := range near {
		switch {
		case ours.Pod == "" || theirs.Scheduler != corev1.DefaultSchedulerName || (v.Pod != ours.Pod && v.Pod != theirs.Pod):
		case ours.At.Sub(theirs.Created) < unseen:
			return theirs.Pod + " was made too late"
		case ours.At.Sub(o.FitLater(theirs, ours)) < unseen:
			return theirs.Pod + " came to fit too late"
		}
	}
	return ""
}
