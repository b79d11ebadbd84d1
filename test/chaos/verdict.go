package main

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/daemongate/daemongate/test/observer"
)

// window is how long after an agent's failure a bind may still follow, not
// counting the time in which the scheduler was frozen or its requests stalled.
const window = 2 * time.Second

// stall is a time in which a bind that had passed its last check could not arrive.
type stall struct{ from, to time.Time }

type result struct {
	faults        map[string]int
	bindings      int
	overfilled    int
	wrong         []observer.Binding
	lost          []string
	calm, stalled []time.Duration
}

func (r *result) judge(bindings []observer.Binding, stalls []stall) {
	r.bindings = len(bindings)
	for _, b := range observer.Early(bindings) {
		var stalled time.Duration
		for _, s := range stalls {
			stalled += max(0, min(b.At.Sub(s.from), b.Lag)-max(b.At.Sub(s.to), 0))
		}
		switch {
		case b.NeverReady || b.Lag-stalled > window:
			r.wrong = append(r.wrong, b)
		case stalled > 0:
			r.stalled = append(r.stalled, b.Lag)
		default:
			r.calm = append(r.calm, b.Lag)
		}
	}
}

func (r *result) print() {
	for _, name := range slices.Sorted(maps.Keys(r.faults)) {
		fmt.Printf("  %4d × %s\n", r.faults[name], name)
	}
	longest := func(lags []time.Duration) string {
		if len(lags) == 0 {
			return "0"
		}
		return fmt.Sprintf("%d, at most %s after it", len(lags), slices.Max(lags).Round(time.Millisecond))
	}
	fmt.Println("bindings checked:                    ", r.bindings)
	fmt.Println("wrong binds:                         ", len(r.wrong))
	fmt.Println("lost pods:                           ", len(r.lost), r.lost[:min(len(r.lost), 5)])
	fmt.Println("binds just after a failure:          ", longest(r.calm))
	fmt.Println("the same, delayed by a freeze or 429:", longest(r.stalled))
	fmt.Println("nodes overfilled by two schedulers:  ", r.overfilled)
	for _, b := range r.wrong[:min(len(r.wrong), 3)] {
		fmt.Printf("  %s went to %s without %v (closed for %s; never ready: %t)\n", b.Pod, b.Node, b.Unready, b.Lag.Round(time.Millisecond), b.NeverReady)
	}
}
