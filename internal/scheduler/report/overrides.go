package report

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"

	"github.com/daemongate/daemongate/internal/install/overrides"
	"github.com/daemongate/daemongate/internal/scheduler/metrics"
)

const overridesPeriod = 250 * time.Millisecond

// Overrides writes an event for each override that starts, ends or is invalid, and serves their metrics, until ctx ends. Only the leader calls it.
func Overrides(ctx context.Context, watcher *overrides.Watcher, recorder events.EventRecorder) {
	metrics.RegisterOverrides()
	inForce, faults := map[string]overrides.Entry{}, map[string]string{}
	var configMap *corev1.ConfigMap
	say := func(kind, reason, key, note string) {
		klog.InfoS(reason, "key", key, "note", note)
		// The recorder merges events that differ in their note alone.
		recorder.Eventf(configMap, nil, kind, reason, fmt.Sprintf("%.100s/%d", key, time.Now().UnixMilli()), "%.*s", maxNoteLength, strings.ToValidUTF8(note, ""))
	}
	wait.UntilWithContext(ctx, func(context.Context) {
		state := watcher.Latest()
		configMap = cmp.Or(state.ConfigMap, configMap)
		current := maps.Clone(state.InForce)
		maps.DeleteFunc(current, func(_ string, e overrides.Entry) bool { return !time.Now().Before(e.Until.Time) })
		metrics.InvalidOverrides.Set(float64(len(state.Faults)))
		if !maps.Equal(current, inForce) {
			metrics.Overrides.Reset()
			for key, e := range current {
				if inForce[key] != e {
					say(corev1.EventTypeWarning, "OverrideStarted", key, fmt.Sprintf("%.100q opened %.300s until %s: %.300q", e.By, e.Selection, e.Until.UTC().Format(time.RFC3339), e.Reason))
				}
				if strings.Contains(e.Agent, "/") {
					e.Agent = metrics.AnnotationAgent
				}
				metrics.Overrides.WithLabelValues(e.Agent).Inc()
			}
			for key, e := range inForce {
				if _, stays := current[key]; !stays {
					say(corev1.EventTypeNormal, "OverrideEnded", key, fmt.Sprintf("The override of %.300s has ended", e.Selection))
				}
			}
			inForce = current
		}
		maps.DeleteFunc(faults, func(key, _ string) bool { return state.Faults[key] == nil })
		for key, err := range state.Faults {
			if faults[key] != err.Error() {
				faults[key] = err.Error()
				say(corev1.EventTypeWarning, "OverrideInvalid", key, fmt.Sprintf("Key %s is ignored: %.500v", key, err))
			}
		}
	}, overridesPeriod)
}
