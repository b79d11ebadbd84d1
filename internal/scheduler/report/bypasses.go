package report

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/scheduler/metrics"
)

// This file reports the pods that get past the gate.

// Skipped reports a pod that was bound in spite of these blockers, because of its skip annotation.
func (r *Reporter) Skipped(pod *corev1.Pod, node string, blockers []readiness.Verdict) {
	if len(blockers) > 0 {
		r.countUnreadyBind(blockers, metrics.ReasonSkip)
		r.recorder.Eventf(pod, nil, corev1.EventTypeNormal, "Skipped", "Binding", "%.*s", maxNoteLength,
			fmt.Sprintf("Bound to node %s because of the annotation %s, although %s", node, needs.SkipAnnotation, Describe(blockers)))
	}
}

// Ungated counts a pod that another scheduler has bound in spite of these blockers.
func (r *Reporter) Ungated(blockers []readiness.Verdict) {
	for _, agent := range r.labelsOf(blockers) {
		metrics.UngatedBinds.WithLabelValues(agent).Inc()
	}
}

// UnknownAnnotations warns of a pod's or a Namespace's annotations that look like ours, and mean nothing.
func (r *Reporter) UnknownAnnotations(object interface {
	metav1.Object
	runtime.Object
},
) {
	if faults := needs.UnknownAnnotations(object); len(faults) > 0 {
		r.warn(object, "UnknownAnnotation", "Scheduling", strings.Join(faults, ". "))
	}
}

func (r *Reporter) labelsOf(blockers []readiness.Verdict) []string {
	agents := sets.New[string]()
	for _, v := range blockers {
		agents.Insert(r.labelOf(v))
	}
	return agents.UnsortedList()
}
