package main

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"time"
)

// series is one figure from each run.
type series []float64

func (s series) median() float64 {
	sorted := slices.Sorted(slices.Values(s))
	return (sorted[len(s)/2] + sorted[(len(s)-1)/2]) / 2
}

func (s series) String() string {
	return fmt.Sprintf("%s (%s-%s)", figure(s.median()), figure(slices.Min(s)), figure(slices.Max(s)))
}

func figure(value float64) string {
	if value >= 100 {
		return fmt.Sprintf("%.0f", value)
	}
	return fmt.Sprintf("%.3g", value)
}

// over divides run by run. Runs alternate, so a pair has seen the same machine.
func (s series) over(baseline series) series {
	ratios := make(series, len(s))
	for i := range s {
		ratios[i] = s[i] / baseline[i%len(baseline)]
	}
	return ratios
}

func heading(text string) { fmt.Printf("\n%s\n", text) }

func row(name string, value fmt.Stringer) { fmt.Printf("  %-58s %s\n", name, value) }

func atLeast(name string, s series, goal float64) {
	target(name, s, "at least", goal, s.median() >= goal)
}

func atMost(name string, s series, goal float64) {
	target(name, s, "at most", goal, s.median() <= goal)
}

func target(name string, s series, relation string, goal float64, met bool) {
	fmt.Printf("  %-58s %-22s %s %g: %s\n", name, s, relation, goal, map[bool]string{true: "met", false: "MISSED"}[met])
}

// bar plots a value on a scale of sixty columns that ends at most.
func bar(label string, value, most float64, text string) {
	fmt.Printf("  %-18s %s %s\n", label, strings.Repeat("█", max(1, int(math.Round(60*value/most)))), text)
}

var began = time.Now()

func progress(text string) {
	fmt.Fprintf(os.Stderr, "[%4.0fs] %s\n", time.Since(began).Seconds(), text)
}
