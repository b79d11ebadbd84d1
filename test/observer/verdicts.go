package observer

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/test/build"
)

const (
	// inFlight is how long a binding may take to arrive. A scheduler counts
	// a pod from its decision on, and bindings can overtake each other.
	inFlight = 2 * time.Second
	// LongAgo is the Lag of a Violation that no recent change explains.
	LongAgo = time.Minute
)

// Violation is a binding that broke a hard constraint.
type Violation struct {
	Pod, Node string
	Rule      Rule
	At        time.Time
	// Lag is for how long the pod had not fit there. It is LongAgo if the scheduler's own bindings are the cause, since it knows of those.
	Lag time.Duration
}

func (v Violation) String() string {
	return fmt.Sprintf("%s went to %s against its %s (it had not fit for %s)", v.Pod, v.Node, v.Rule, v.Lag.Round(time.Millisecond))
}

// Violations checks each of a scheduler's bindings against the cluster as it was then.
func (o *Observer) Violations(scheduler string) (violations []Violation) {
	o.mu.Lock()
	defer o.mu.Unlock()
	h := o.model.history
	byOthers := func(c *change) bool { return c.bound == nil || c.bound.Spec.SchedulerName != scheduler }
	h.replay(func(i int, c *change) {
		if byOthers(c) {
			return
		}
		for _, rule := range rules {
			key, node := keyOf(c.bound), c.bound.Spec.NodeName
			if h.keeps(rule, c.bound, node, nil) {
				continue
			}
			soon := h.bindsAfter(i, inFlight)
			if h.keeps(rule, c.bound, node, soon) {
				continue
			}
			v := Violation{Pod: key, Node: node, Rule: rule, At: c.at, Lag: LongAgo}
			kept := func() bool { return h.keeps(rule, cmp.Or(h.pending[key], c.bound), node, soon) }
			// The scheduler may have seen its own victim go, and not yet an earlier change of another kind of object.
			mayBeUnseen := func(c *change) bool { return byOthers(c) && c.preemptedBy != scheduler }
			if cause := h.lookBack(i, LongAgo, mayBeUnseen, kept); cause != nil {
				v.Lag = c.at.Sub(cause.at)
			}
			violations = append(violations, v)
		}
	})
	return violations
}

// FitLater returns when a change let the pod of one binding fit its node, if the pod of a rival binding there had fit before that change.
// Otherwise it returns the zero time. Both pods must have fit until the first of them was bound.
func (o *Observer) FitLater(binding, rival Binding) (since time.Time) {
	o.mu.Lock()
	defer o.mu.Unlock()
	h := o.model.history
	lacksRoom := func(b Binding) bool { return h.pending[b.Pod] == nil || !h.fits(h.pending[b.Pod], b.Node) }
	h.replay(func(i int, c *change) {
		isEither := c.bound != nil && (keyOf(c.bound) == binding.Pod || keyOf(c.bound) == rival.Pod)
		if !isEither || lacksRoom(binding) || lacksRoom(rival) {
			return
		}
		var rivalFit bool
		cause := h.lookBack(i, LongAgo, func(*change) bool { return true }, func() bool {
			rivalFit = !lacksRoom(rival)
			return !rivalFit || lacksRoom(binding)
		})
		if cause != nil && rivalFit {
			since = cause.at
		}
	})
	return since
}

// Eviction is a pod that a scheduler preempted.
type Eviction struct {
	Pod, Node string
	At        time.Time
	// Needless says that every possible preemptor could have gone to some node without an eviction, for the whole of inFlight.
	Needless bool
}

// Evictions returns the preemptions for a scheduler's pods. Room on a node whose
// agents are not ready counts for a pod that is younger than preemptAfter.
func (o *Observer) Evictions(scheduler string, preemptAfter time.Duration) (evictions []Eviction) {
	o.mu.Lock()
	defer o.mu.Unlock()
	h := o.model.history
	h.replay(func(i int, c *change) {
		if c.evicted == nil || c.preemptedBy != scheduler {
			return
		}
		urgent := slices.DeleteFunc(slices.Collect(maps.Values(h.pending)), func(pod *corev1.Pod) bool {
			return pod.Spec.SchedulerName != scheduler || priorityOf(pod) <= priorityOf(c.evicted)
		})
		lackedRoom := func(pod *corev1.Pod) bool {
			return !h.hadRoom(i, pod, urgent, c.at.Sub(pod.CreationTimestamp.Time) < preemptAfter)
		}
		if len(urgent) > 0 {
			evictions = append(evictions, Eviction{keyOf(c.evicted), c.evicted.Spec.NodeName, c.at, !slices.ContainsFunc(urgent, lackedRoom)})
		}
	})
	return evictions
}

// hadRoom reports whether one node could have taken the pod for the whole of inFlight. Nobody
// sees where a scheduler has placed a pod until it is bound, so the rivals may all be on that node.
func (h *history) hadRoom(index int, pod *corev1.Pod, rivals []*corev1.Pod, patient bool) bool {
	rivals = slices.Concat(rivals, h.bindsAfter(index, inFlight))
	for _, node := range slices.Collect(maps.Keys(h.nodes)) {
		closed := func() bool { return (!patient && !h.isOpen(pod, node)) || !h.fitsBeside(pod, node, rivals) }
		if !closed() && h.lookBack(index, inFlight, func(*change) bool { return true }, closed) == nil {
			return true
		}
	}
	return false
}

// Stranded returns a scheduler's pods that are Pending now although a node with their agents fits them.
// For an ordinary pod whose needs the test has not stated, every DaemonSet must be ready there.
// It leaves out those that wait for a gate, a gang or a volume.
func (o *Observer) Stranded(scheduler string) (stranded []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	h := o.model.history
	for key, pod := range h.pending {
		_, stated := pod.Annotations[build.NeedsAnnotation]
		if (!stated && (!isOrdinary(pod) || len(pod.Spec.Volumes) > 0)) || pod.Spec.SchedulerName != scheduler || len(pod.Spec.SchedulingGates) > 0 || pod.Spec.SchedulingGroup != nil || !h.claimsAreBound(pod) {
			continue
		}
		for node := range h.nodes {
			if h.isOpen(pod, node) && (stated || len(h.ready[node]) == len(h.daemonSets)) && h.fits(pod, node) {
				stranded = append(stranded, key+" beside "+node)
				break
			}
		}
	}
	slices.Sort(stranded)
	return stranded
}

// Fits reports whether the node could take the pod now, whatever its agents.
func (o *Observer) Fits(pod *corev1.Pod, node string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.model.history.fits(pod, node)
}

func (w *world) isOpen(pod *corev1.Pod, node string) bool {
	return !slices.ContainsFunc(w.needsOf(pod), func(ds string) bool { return !w.ready[node][ds] })
}

// fitsBeside reports whether the pod fits the node both as it is, and with all the rivals on it.
func (w *world) fitsBeside(pod *corev1.Pod, node string, rivals []*corev1.Pod) bool {
	if !w.fits(pod, node) {
		return false
	}
	there := onNode(w.bound, node)
	defer func() { w.bound[node] = there }()
	w.bound[node] = maps.Clone(there)
	for _, rival := range rivals {
		if keyOf(rival) != keyOf(pod) {
			w.bound[node][keyOf(rival)] = rival
		}
	}
	return w.fits(pod, node)
}

func keyOf(pod *corev1.Pod) string { return pod.Namespace + "/" + pod.Name }

func priorityOf(pod *corev1.Pod) int32 { return *cmp.Or(pod.Spec.Priority, new(int32)) }
