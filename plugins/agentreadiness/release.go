package agentreadiness

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/daemongate/daemongate/pkg/deadline"
	"github.com/daemongate/daemongate/pkg/readiness"
)

const (
	// The framework registers a waiting pod just after Permit returns, and an
	// Allow before that would be lost.
	registrationRetry = 2 * time.Millisecond
	// A pod that has not registered by then waits for no plugin.
	registrationLimit = time.Second
)

// outcome is how a hold ended.
type outcome struct {
	// label is for the metric, and what continues "node(s) that" in the pod's message.
	label, what string
	// again lets the pod be held anew without a first pass, which would only cost a write.
	again bool
}

var (
	keep       = outcome{}
	released   = outcome{label: "released"}
	preempted  = outcome{label: "preempted"}
	timedOut   = outcome{"timeout", "did not turn ready within holdTimeout", true}
	eventLimit = outcome{"event_limit", "held this pod through too many cluster events", true}
	moved      = outcome{"moved", "held this pod until a ready node had room", true}
	podGone    = outcome{"pod_deleted", "held this pod until it was deleted or bound", false}
	podChanged = outcome{"pod_changed", "held this pod until it or its needs changed", false}
	nodeGone   = outcome{"node_deleted", "were deleted", false}
	nodeRepels = outcome{"node_unschedulable", "were cordoned or tainted", false}
	noRoom     = outcome{"no_room", "no longer fit this pod", false}
	nodeStuck  = outcome{"stuck", "are no longer warming", false}
	failedOpen = outcome{"fail_open", "fail open, as a last resort", false}
)

// reviewNodes reviews every node that is due, and returns when the next one is.
func (p *plugin) reviewNodes() time.Time {
	l := p.ledger
	l.mu.Lock()
	due := l.reviews.PopDue(p.clock.Now())
	l.mu.Unlock()
	for _, node := range due {
		p.review(node)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.reviews.Next()
}

// review releases, keeps or rejects each pod that is held on a node.
func (p *plugin) review(name string) {
	l := p.ledger
	l.mu.Lock()
	defer l.mu.Unlock()
	r := nodeReview{plugin: p, name: name, node: p.cluster.node(name), now: p.clock.Now()}
	for e := range l.placed[name] {
		if e.hold != nil {
			r.held = append(r.held, e)
		} else if !r.recall(e) {
			r.coming = append(r.coming, e.pod)
		}
	}
	slices.SortFunc(r.held, byPriorityThenAge)
	for _, e := range r.held {
		waiting := p.handle.GetWaitingPod(e.pod.UID)
		switch how, blockers := r.decide(e); {
		case how == keep:
			r.next = deadline.Earliest(r.next, e.hold.ends)
		case waiting == nil:
			r.next = deadline.Earliest(r.next, r.now.Add(registrationRetry))
		case how == released:
			l.endHold(e, how)
			waiting.Allow(Name)
		default:
			p.reject(e, waiting, how, blockers)
		}
	}
	l.reviews.Set(name, r.next)
}

func byPriorityThenAge(a, b *entry) int {
	return cmp.Or(
		cmp.Compare(corev1helpers.PodPriority(b.pod), corev1helpers.PodPriority(a.pod)),
		a.pod.CreationTimestamp.Compare(b.pod.CreationTimestamp.Time),
		cmp.Compare(a.pod.UID, b.pod.UID),
	)
}

// reject ends a hold. The ledger's lock is held.
func (p *plugin) reject(e *entry, waiting waitingPod, how outcome, blockers []readiness.Verdict) {
	why := "it was held for agent " + e.hold.agent
	if len(blockers) > 0 {
		why = strings.Join(verdictTexts(blockers), "; ")
	}
	p.ledger.endHold(e, how)
	e.refused = true
	if how.again && !p.cluster.mayPreempt(e.pod) {
		if e.token, e.full = secondPass, e.shape.checked; how == moved || p.clock.Since(e.shape.wholePass) > wholePassLifetime {
			e.full = time.Time{}
		}
	}
	waiting.Reject(Name, "node(s) that "+how.what+": "+why)
}

type nodeReview struct {
	*plugin
	name string
	// node is nil once it is deleted.
	node      *corev1.Node
	now, next time.Time

	held []*entry
	// coming are being bound, or were released or kept earlier in this review.
	coming []*corev1.Pod
	// room is built only if a decision needs it.
	room room
}

func (r *nodeReview) decide(e *entry) (outcome, []readiness.Verdict) {
	pod := r.cluster.pending(e.pod)
	switch {
	case pod == nil:
		return podGone, nil
	case e.hold.outdated || !sameMetadata(pod, e.pod):
		return podChanged, nil
	case r.node == nil || r.node.UID != e.hold.node.UID:
		return nodeGone, nil
	case repels(r.node, pod, e.hold.node.Spec.Taints):
		return nodeRepels, nil
	case e.hold.displaced:
		return noRoom, nil
	}
	blockers := r.tracker.Blockers(r.node, e.needs)
	if _, caughtUp := r.tracker.CaughtUp(r.node); !caughtUp {
		// The tracker's announcement brings another review.
		blockers = r.tracker.Unknown(e.needs)
	}
	switch access := readiness.AccessOf(blockers); {
	case access == readiness.Open:
		return r.takeRoom(pod, released, nil), nil
	case access == readiness.LastResort:
		return failedOpen, blockers
	case access == readiness.Closed:
		return nodeStuck, blockers
	case r.expire(e.hold, r.now):
		return e.hold.expired, blockers
	}
	for _, v := range blockers {
		// The tracker keeps no timer for a DaemonSet that only an annotation names.
		if stuck := v.Since.Add(r.policy.StuckAfter); len(e.needs.DaemonSets) > 0 && stuck.After(r.now) {
			r.next = deadline.Earliest(r.next, stuck)
		}
	}
	return r.takeRoom(pod, keep, r.tracker.Awaited(r.node, e.needs)), blockers
}

// takeRoom returns wanted if the pod still fits. Other schedulers cannot see a
// held pod, and may have given its room away.
func (r *nodeReview) takeRoom(pod *corev1.Pod, wanted outcome, awaited []*corev1.Pod) outcome {
	if wanted == released || len(awaited) > 0 {
		if r.room.NodeInfo == nil {
			r.room = r.cluster.roomOn(r.node, r.coming)
		}
		trial := r.room
		if len(awaited) > 0 {
			trial = room{r.room.Snapshot().(*framework.NodeInfo)}
			trial.addAwaited(awaited, pod)
		}
		if !trial.fits(pod) {
			return noRoom
		}
	}
	r.coming = append(r.coming, pod)
	if r.room.NodeInfo != nil {
		r.room.AddPod(pod)
	}
	return wanted
}

// recall rejects a pod that passed our Permit and waits in another plugin's,
// if its node has closed. PreBind would be too late for a gang: its other
// members are bound by then.
func (r *nodeReview) recall(e *entry) (rejected bool) {
	if e.refused {
		return true
	}
	waiting := r.handle.GetWaitingPod(e.pod.UID)
	if waiting == nil && r.now.Sub(e.reserved) > registrationLimit {
		return false
	}
	access, blockers, err := r.check(e.pod, r.name)
	switch {
	case access == readiness.Open, access == readiness.LastResort && e.lastResort:
		return false
	case waiting == nil:
		r.next = deadline.Earliest(r.next, r.now.Add(registrationRetry))
		return false
	}
	// A pod that has been allowed already ignores this, and may yet be bound.
	e.refused = len(waiting.GetPendingPlugins()) > 0
	waiting.Reject(Name, refusal(blockers, err).Message())
	return e.refused
}

func sameMetadata(a, b *corev1.Pod) bool {
	return a == b || (maps.Equal(a.Labels, b.Labels) && maps.Equal(a.Annotations, b.Annotations))
}
