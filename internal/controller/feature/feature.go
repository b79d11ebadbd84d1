// Package feature is what the controller's features share: the loop that runs each, and the reporting of its decisions.
package feature

import (
	"context"
	"path"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/events"
	"k8s.io/component-base/metrics"
	"k8s.io/klog/v2"
)

// Feature is one thing that the leader does.
type Feature struct {
	Name   string
	Period time.Duration
	// Look acts on the cluster's current state, and returns every decision that holds.
	Look func(context.Context) []Decision
}

// Object is what a decision is about.
type Object interface {
	runtime.Object
	metav1.Object
}

// Decision is what becomes of one object. It is reported once, and again when its Outcome changes.
type Decision struct {
	Object Object
	// Topic, such as an agent's name, tells several decisions on one object apart.
	Topic   string
	Outcome string
	// EventType, Reason and Note are the event's.
	EventType, Reason, Note string
	// Counter may be nil.
	Counter metrics.CounterMetric
	// Final says that the object is on its way out, so that no later decision on it is reported.
	Final bool
}

type subject struct {
	object types.UID
	topic  string
}

// Run calls Look every Period and reports new decisions, until ctx ends. It skips a call while upToDate fails.
func (f Feature) Run(ctx context.Context, upToDate func(context.Context) error, recorder events.EventRecorder) {
	var last map[subject]Decision
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := upToDate(ctx); err != nil {
			klog.ErrorS(err, "Doing nothing for now", "feature", f.Name)
			return
		}
		current := map[subject]Decision{}
		for _, d := range f.Look(ctx) {
			key := subject{d.Object.GetUID(), d.Topic}
			if before := last[key]; before.Final {
				d = before
			} else if before.Outcome != d.Outcome {
				f.report(d, recorder)
			}
			current[key] = d
		}
		last = current
	}, f.Period)
}

func (f Feature) report(d Decision, recorder events.EventRecorder) {
	klog.InfoS("Decided", "feature", f.Name, "object", klog.KObj(d.Object), "decision", d.Outcome, "why", d.Note)
	if d.Counter != nil {
		d.Counter.Inc()
	}
	// The recorder merges events that differ in their note alone, so the action tells them apart.
	recorder.Eventf(d.Object, nil, d.EventType, d.Reason, path.Join(d.Outcome, d.Topic), "%.1024s", d.Note)
}
