package main

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/daemongate/daemongate/test/observer"
)

// window is how long after a change a decision may still ignore it, not
// counting the time in which the scheduler was frozen or its requests stalled.
const window = 2 * time.Second

const clockFormat = "15:04:05.000"

// stall is a time in which a bind that had passed its last check could not arrive.
type stall struct{ from, to time.Time }

type result struct {
	faults           map[string]int
	stalls, restarts []stall

	bindings, evictions int
	// wrong, needless and lost fail the run.
	wrong, needless, lost []string
	// rounds counts the races played. overfilled has the room and devices that were given twice, and fails the run.
	// incurable has such cases that daemongate could not have seen, and does not.
	rounds                int
	overfilled, incurable []string
	// These are for -prepull-and-repair, where leftOver fails the run too.
	pullers, victims, repaired int
	leftOver                   []string
	// These are the lags of tolerated binds: calm just after an agent's failure, stalled the same across a stall, raced after another change.
	calm, stalled, raced []time.Duration
}

// stalledIn returns how much of the span of length lag that ends at before was spent in stalls.
func (r *result) stalledIn(lag time.Duration, before time.Time) (stalled time.Duration) {
	for _, s := range r.stalls {
		stalled += max(0, min(before.Sub(s.from), lag)-max(before.Sub(s.to), 0))
	}
	return stalled
}

func (r *result) judgeAgents(bindings []observer.Binding) {
	r.bindings = len(bindings)
	for _, b := range observer.Early(bindings) {
		switch stalled := r.stalledIn(b.Lag, b.At); {
		case b.NeverReady || b.Lag-stalled > window:
			r.wrong = append(r.wrong, fmt.Sprintf("%s %s went to %s without %v (closed for %s; never ready: %t)",
				b.At.Format(clockFormat), b.Pod, b.Node, b.Unready, b.Lag.Round(time.Millisecond), b.NeverReady))
		case stalled > 0:
			r.stalled = append(r.stalled, b.Lag)
		default:
			r.calm = append(r.calm, b.Lag)
		}
	}
}

func (r *result) judgeConstraints(violations []observer.Violation) {
	for _, v := range violations {
		if v.Lag == observer.LongAgo || v.Lag-r.stalledIn(v.Lag, v.At) > window {
			r.wrong = append(r.wrong, v.At.Format(clockFormat)+" "+v.String())
		} else {
			r.raced = append(r.raced, v.Lag)
		}
	}
}

func (r *result) judgeEvictions(evictions []observer.Eviction) {
	r.evictions = len(evictions)
	for _, e := range evictions {
		if e.Needless && r.stalledIn(window, e.At) == 0 {
			r.needless = append(r.needless, e.Pod+" from "+e.Node)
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
	fmt.Println("evictions checked:                   ", r.evictions)
	fmt.Println("binds just after an agent's failure: ", longest(r.calm))
	fmt.Println("the same, held up by a fault:        ", longest(r.stalled))
	fmt.Println("binds that raced another change:     ", longest(r.raced))
	printFindings("wrong binds:", r.wrong)
	printFindings("needless evictions:", r.needless)
	if *control {
		return
	}
	printFindings("lost pods:", r.lost)
	if *features {
		fmt.Println("pullers seen:                        ", r.pullers)
		printFindings("pullers left over:", r.leftOver)
		fmt.Printf("%-37s %d of %d\n", "victims of a reboot evicted:", r.repaired, r.victims)
	}
	fmt.Println("races with the stock scheduler:      ", r.rounds)
	printFindings("room or devices given twice:", r.overfilled)
	printFindings("the same, where we could not know:", r.incurable)
}

func printFindings(title string, findings []string) {
	fmt.Printf("%-37s %d\n", title, len(findings))
	if !*verbose {
		findings = findings[:min(len(findings), 5)]
	}
	for _, finding := range findings {
		fmt.Println("  " + finding)
	}
}
