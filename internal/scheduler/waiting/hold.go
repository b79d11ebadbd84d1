package waiting

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/room/fit"
	"github.com/daemongate/daemongate/internal/scheduler/report"
)

const (
	// maxHolds ends any disagreement between the filters and a review. A failed attempt at a hold or an offer counts as one.
	maxHolds = 3
	// The queue keeps every cluster event, with its objects, from the start of the oldest hold.
	// So a hold ends once maxEventBytes have come since, as encoded. That is checked every bytesPerCheck.
	maxEventBytes, bytesPerCheck = 64 << 20, 1 << 20
)

type hold struct {
	placement
	eventBytes int64
	ended      outcome
	// signal ends the wait in Permit. It is set until the framework has registered the pod, just after Permit returns.
	signal func(kube.WaitingPod)
}

// outcome is how a hold ended: a label for the metric, and what continues "held this pod until".
type outcome struct{ label, until string }

var (
	released     = outcome{"released", "its agents were ready"}
	moved        = outcome{"moved", "a ready node had room"}
	preempted    = outcome{"preempted", "it was preempted"}
	podGone      = outcome{"pod_deleted", "it was deleted or bound"}
	podChanged   = outcome{"pod_changed", "it or its needs changed"}
	nodeGone     = outcome{"node_deleted", "they were deleted"}
	nodeRepels   = outcome{"node_unschedulable", "they were cordoned or tainted"}
	noRoom       = outcome{"no_room", "it no longer fit"}
	nodeStuck    = outcome{"stuck", "they were no longer warming"}
	failedOpen   = outcome{"fail_open", "they failed open"}
	mayPreempt   = outcome{"preempt_after", "preemptAfter had passed"}
	timedOut     = outcome{"timeout", "holdTimeout had passed"}
	eventLimit   = outcome{"event_limit", "too many cluster events had come"}
	countedByPod = outcome{"counted", "another pod's affinity or spread counted it"}
)

// Hold turns a reservation into a hold. It fails for a pod that is gone, or whose annotations now have a fault.
func (b *Board) Hold(assumed *corev1.Pod, node *corev1.Node, blockers []readiness.Verdict) (ok bool) {
	b.with(assumed, func(e *entry) {
		// An agent that is ready everywhere now may not stay so.
		among := b.tracker.Installed()
		needed, fault := b.resolver.Of(e.pod, among)
		if fault != nil {
			return
		}
		e.hold, ok = &hold{placement: placement{assumed, node}, eventBytes: b.eventBytes.Load()}, true
		e.holdsLeft--
		b.setPhase(e, held, node.Name)
		b.setNeeds(e, among, needed, nil)
		b.log(e, "Held pod", node.Name, report.Describe(blockers))
		// Record an activation now, so that requeueing stops there instead of running hints on every event of the hold.
		b.activate(e)
		// The node may have changed since the cycle began.
		b.reviewSoon(node.Name)
	})
	return ok
}

// Holding reports whether any pod may be held.
func (b *Board) Holding() bool { return b.holding.Load() }

// Holds reports whether a cycle's snapshot may show the pod as held.
func (b *Board) Holds(pod *corev1.Pod) (holds bool) {
	if b.Holding() {
		b.with(pod, func(e *entry) { holds = b.holds.Has(e) })
	}
	return holds
}

// Preempt ends the holds of those pods that are on this Board.
func (b *Board) Preempt(pods []*corev1.Pod) {
	for _, pod := range pods {
		b.with(pod, func(e *entry) { b.endHold(e, preempted, "") })
	}
}

// EndHoldsCountedBy ends the holds that the pod's affinity or spread would count, since no decision may rest
// on a pod that could yet go elsewhere. It returns the assumed pods that the snapshot may still show.
func (b *Board) EndHoldsCountedBy(pod *corev1.Pod) (counted []*corev1.Pod) {
	if !b.Holding() || !fit.DependsOnOtherPods(pod) {
		return nil
	}
	counts := fit.Counts(pod, b.caches.NamespaceLabels)
	b.locked(func() {
		for _, e := range b.holds.UnsortedList() {
			if counts(e.hold.assumed) {
				counted = append(counted, e.hold.assumed)
				b.endHold(e, countedByPod, "")
			}
		}
	})
	return counted
}

// CountEvent is told of each change that the queue would keep.
func (b *Board) CountEvent(object runtime.Object) {
	if !b.Holding() {
		return
	}
	// Size writes to the object's quantities, and other handlers read the informer's.
	bytes := int64(object.DeepCopyObject().(interface{ Size() int }).Size())
	total := b.eventBytes.Add(bytes)
	if total%bytesPerCheck >= bytes {
		return
	}
	b.locked(func() {
		for _, e := range b.holds.UnsortedList() {
			if total-e.hold.eventBytes >= maxEventBytes {
				b.endHold(e, eventLimit, "")
			}
		}
	})
}

// checkHold ends a hold that cannot go on, whatever room its node has. node is nil once it is deleted.
func (b *Board) checkHold(e *entry, node *corev1.Node) (open bool) {
	switch how, outdated := e.hold.outdatedBy(b.caches.Pending(e.pod), node); {
	case outdated:
		b.endHold(e, how, "")
	case !e.class.selects(node):
		b.endHold(e, noRoom, "")
	default:
		access, blockers := b.tracker.Judge(node, e.class.needs, b.caches)
		switch access {
		case readiness.LastResort:
			b.endHold(e, failedOpen, report.Describe(blockers))
		case readiness.Closed:
			b.endHold(e, nodeStuck, report.Describe(blockers))
		}
		return access == readiness.Open
	}
	return false
}

func (b *Board) release(e *entry) {
	b.noteEnd(e, released, "")
	b.setPhase(e, binding, e.node)
	b.signal(e, func(pod kube.WaitingPod) { pod.Allow(config.PluginName) })
}

// endHold does nothing for a pod that is not held.
func (b *Board) endHold(e *entry, how outcome, detail string) {
	if e.phase != held {
		return
	}
	if how == timedOut || how == eventLimit || how == countedByPod || how == preempted {
		// The next hold would end the same way.
		e.holdsLeft = 0
	}
	e.hold.ended = how
	message := "node(s) that " + b.noteEnd(e, how, detail) + Provisional
	b.setPhase(e, leaving, e.node)
	b.signal(e, func(pod kube.WaitingPod) { pod.Reject(config.PluginName, message) })
}

func (b *Board) noteEnd(e *entry, how outcome, detail string) (why string) {
	why = "held this pod until " + how.until
	if detail != "" {
		why += ": " + detail
	}
	b.steps = append(b.steps, report.Step{Pod: e.pod, What: "Ended hold", Node: e.node, Why: why, Outcome: how.label, Held: time.Since(e.since)})
	return why
}

func (b *Board) signal(e *entry, signal func(kube.WaitingPod)) {
	e.hold.signal = signal
	if pod := b.handle.GetWaitingPod(e.pod.UID); pod != nil {
		signal(pod)
		e.hold.signal = nil
	}
	b.setTimer(e)
}
