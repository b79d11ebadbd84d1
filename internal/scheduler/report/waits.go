package report

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/scheduler/metrics"
)

const (
	mostAnnounced, announceEvery = 4096, 10 * time.Minute

	reasonDoesNotRun = "does_not_run"
)

// Wait is one reason for which a pod waits.
type Wait struct {
	metrics.Wait
	// stuckAt is when a warming DaemonSet that an annotation names will count as stuck. No cycle runs then, so countWaits checks the time.
	stuckAt time.Time
}

// The reasons for waiting that are not about an agent.
var (
	BadAnnotation  = Wait{Wait: metrics.Wait{Agent: metrics.AnnotationAgent, Reason: "bad_annotation"}}
	KeptRoom       = Wait{Wait: metrics.Wait{Agent: "(daemonSetRoom)", Reason: "kept_room"}}
	InLine         = Wait{Wait: metrics.Wait{Agent: "(otherPod)", Reason: "in_line"}}
	OtherScheduler = Wait{Wait: metrics.Wait{Agent: "(otherPod)", Reason: "other_scheduler"}}
)

// Blockers has, for each agent that closes nodes to a pod, the node with the best prospects.
type Blockers []blocker

type blocker struct {
	node *corev1.Node
	readiness.Verdict
}

var bestFirst = []readiness.State{readiness.Warming, readiness.Stuck, readiness.Excluded, readiness.Missing}

// Add keeps the best node for each verdict's agent. Among nodes in the same state it prefers the newest,
// which an autoscaler has most likely launched for the pod.
func (b *Blockers) Add(node *corev1.Node, verdicts []readiness.Verdict) {
	for _, v := range verdicts {
		i := slices.IndexFunc(*b, func(known blocker) bool { return known.Agent == v.Agent })
		if i < 0 {
			*b = append(*b, blocker{node, v})
		} else if known := &(*b)[i]; cmp.Or(
			cmp.Compare(slices.Index(bestFirst, v.State), slices.Index(bestFirst, known.State)),
			known.node.CreationTimestamp.Compare(node.CreationTimestamp.Time), cmp.Compare(node.Name, known.node.Name),
		) < 0 {
			*known = blocker{node, v}
		}
	}
}

// PodWaits returns a pod's reasons for the metrics, and writes an event for each that no report on nodes covers.
func (r *Reporter) PodWaits(pod *corev1.Pod, blockers Blockers) (waits []Wait) {
	for _, b := range blockers {
		wait := Wait{Wait: metrics.Wait{Agent: r.labelOf(b.Verdict), Reason: string(b.State)}}
		switch index, configured := r.policy.Index(b.Agent); {
		case b.State == readiness.Excluded:
			wait.Reason = reasonDoesNotRun
			r.announce(pod, b, "AgentDoesNotRun")
		case !configured:
			if b.State == readiness.Warming && !b.Since.IsZero() {
				wait.stuckAt = b.Since.Add(r.policy.StuckAfter)
			}
			r.announce(pod, b, "WaitingForDaemonSet")
		case r.policy.AnyDriver().Has(index):
			r.announce(pod, b, "WaitingForDriver")
		case r.policy.Inferred().Has(index):
			r.announce(pod, b, "WaitingForInferredAgent")
		}
		waits = append(waits, wait)
	}
	return waits
}

func (r *Reporter) announce(pod *corev1.Pod, b blocker, reason string) {
	key := [...]string{string(b.node.UID), b.Agent, b.DaemonSet + b.Detail, string(b.State)}
	if _, lately := r.announced.Get(key); lately {
		return
	}
	r.announced.Add(key, nil, announceEvery)
	kind := corev1.EventTypeWarning
	if b.State == readiness.Warming {
		kind = corev1.EventTypeNormal
	}
	r.recorder.Eventf(b.node, nil, kind, reason, fmt.Sprintf("WaitFor/%.120s", b.Agent), "%.*s", maxNoteLength,
		fmt.Sprintf("Pod %s/%s waits, and cannot use this node: %s", pod.Namespace, pod.Name, b.Verdict))
}

func countWaits(pods [][]Wait, now time.Time) map[metrics.Wait]int {
	// These series are always there, so that a query can tell no wait from no data.
	counts := map[metrics.Wait]int{BadAnnotation.Wait: 0, KeptRoom.Wait: 0}
	for _, waits := range pods {
		var counted []metrics.Wait
		for _, w := range waits {
			if !w.stuckAt.IsZero() && now.After(w.stuckAt) {
				w.Reason = string(readiness.Stuck)
			}
			if !slices.Contains(counted, w.Wait) {
				counted = append(counted, w.Wait)
				counts[w.Wait]++
			}
		}
	}
	return counts
}
