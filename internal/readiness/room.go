package readiness

import (
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/apis/scheduling"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/room"
)

// This file maintains each node's room.Kept: the resources and host ports that are reserved for DaemonSet pods which are not bound yet.
// A starting node keeps room for the DaemonSets that existed when it joined. Later it keeps room for the replacement of a pod that ran there.

// KeepingRoom returns the nodes that keep room, which the caller must not change.
func (t *Tracker) KeepingRoom() sets.Set[string] {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.keepingRoom.snapshot()
}

// KeptPods returns for how many pods a node keeps room.
func (t *Tracker) KeptPods(node string) int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if n := t.nodes[node]; n != nil {
		return n.room.Len()
	}
	return 0
}

// RoomIsCurrent reports whether the kept room was worked out for this version of the node.
func (t *Tracker) RoomIsCurrent(node *corev1.Node) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.policy.DaemonSetRoom == 0 || len(t.daemonSets) == 0 || t.caughtUp(node) != nil
}

// CrowdedOut names DaemonSets whose room the pod would take on a node. A pod may take room that is kept at a lower priority, and any room
// on the node that it is nominated to. A DaemonSet's pod may also take room of equal priority, so that two never keep each other out.
func (t *Tracker) CrowdedOut(info fwk.NodeInfo, pod *corev1.Pod, demand func() room.Demand) []string {
	t.mu.RLock()
	defer t.mu.RUnlock()
	n := t.judged(info.Node())
	if n == nil || n.room.Len() == 0 || pod.Status.NominatedNodeName == n.name {
		return nil
	}
	above := int64(corev1helpers.PodPriority(pod)) - 1
	if own := t.daemonSetOf(pod); own != nil {
		above = own.roomPriority(pod)
	}
	return n.room.CrowdedOut(info, demand(), above)
}

func (ds *daemonSet) roomPriority(pod *corev1.Pod) int64 {
	if !ds.agents.IsEmpty() {
		return room.AgentPriority
	}
	return int64(corev1helpers.PodPriority(pod))
}

// assumedPriority guesses the priority of a DaemonSet that has no pod yet.
// Only admission resolves a PriorityClass to its value, and checks who may use it.
func assumedPriority(ds *appsv1.DaemonSet) *int32 {
	if ds.Namespace == metav1.NamespaceSystem && ds.Spec.Template.Spec.PriorityClassName != "" {
		return new(scheduling.SystemCriticalPriority)
	}
	return nil
}

// claimOf returns the room that the DaemonSet needs on the node, and false if there is nothing to keep room for.
func (t *Tracker) claimOf(n *node, ds *daemonSet) (room.Claim, bool) {
	isAgent := !ds.agents.IsEmpty()
	if (ds.standing == policy.Refused && !isAgent) || !n.shouldRun(ds) {
		return room.Claim{}, false
	}
	c := room.Claim{DaemonSet: ds.key(), UID: ds.object.UID, Stage: room.Due, Pod: ds.template, Lasts: t.policy.DaemonSetRoom}
	if ds.standing == policy.Ordinary && !isAgent {
		c.Lasts = min(c.Lasts, creationTime)
	}
	// Prefer a real pod to the template, which can ask for anything. A pod has passed admission, and has what admission adds.
	if open, isOpen := n.room.Claim(c.UID); isOpen && open.Pod.UID != "" {
		c.Pod = open.Pod
	} else if census := t.census[ds.id]; census != nil {
		c.Pod = census.latest
	}
	if !ds.isDueOn(n.object) {
		c.Stage = room.Tainted
	}
	if d := n.daemons[ds.id]; d != nil {
		c.Pod, c.Stage = d.stage(c.Stage)
	}
	c.Priority = ds.roomPriority(c.Pod)
	// Keep no room for a pod whose scheduler has found the node full, and is not preempting for it.
	hopeless := c.Stage == room.Created && !isAgent && unscheduledCause(c.Pod) == NoRoom && c.Pod.Status.NominatedNodeName == ""
	return c, !hopeless
}

// stage returns the DaemonSet's pod that is furthest on its way to the node. withoutPod is the stage if there were none.
func (d *daemon) stage(withoutPod room.Stage) (pod *corev1.Pod, stage room.Stage) {
	for _, p := range d.pods {
		its := room.Created
		switch {
		case p.object.DeletionTimestamp != nil:
			its = room.Replacing
		case p.object.Spec.NodeName != "":
			its = room.Landed
		case withoutPod == room.Tainted:
			its = room.Tainted
		}
		if pod == nil || its > stage {
			pod, stage = p.object, its
		}
	}
	return pod, stage
}

// keepRoomAtStart begins a claim for each DaemonSet that existed when the node joined, if opens returns true for it.
// It updates the node's other claims.
func (t *Tracker) keepRoomAtStart(n *node, m moment, opens func(*daemonSet) bool) {
	for _, ds := range t.daemonSets {
		wasThere := !ds.object.CreationTimestamp.After(n.object.CreationTimestamp.Time)
		t.reviewClaim(n, ds, m, wasThere && opens(ds))
	}
}

func anyDaemonSet(*daemonSet) bool { return true }

// keepRoomAfterChange begins the claims of the DaemonSets that a change to the node's labels, taints or size lets in.
// A label that is put on a running node is no part of its start, and begins none.
func (t *Tracker) keepRoomAfterChange(n *node, old *corev1.Node, m moment) {
	isYoung := m.now.Sub(upSince(n.object)) < t.policy.DaemonSetRoom
	t.keepRoomAtStart(n, m, func(ds *daemonSet) bool {
		return (!ds.tolerates(old) && ds.tolerates(n.object)) || (isYoung && !ds.selects(old))
	})
}

// keepRoomForReplacement begins a claim of the size of the pod that is leaving the node. A preempted pod's room goes to its preemptor.
func (t *Tracker) keepRoomForReplacement(n *node, ds *daemonSet, leaving *corev1.Pod, m moment) {
	if n.agents == nil || t.policy.DaemonSetRoom == 0 {
		return
	}
	if _, disruption := podutil.GetPodCondition(&leaving.Status, corev1.DisruptionTarget); disruption != nil && disruption.Reason == corev1.PodReasonPreemptionByScheduler {
		t.noteRoom(n, m, n.room.Drop(ds.object.UID))
	} else if c, needed := t.claimOf(n, ds); needed {
		if c.Stage < room.Created {
			c.Pod, c.Priority = leaving, ds.roomPriority(leaving)
		}
		t.noteRoom(n, m, n.room.Open(c, n.object, m.now))
	}
}

// reviewClaim brings the DaemonSet's claim on the node up to date. With open, it begins the claim, or begins its time again.
func (t *Tracker) reviewClaim(n *node, ds *daemonSet, m moment, open bool) {
	if _, isOpen := n.room.Claim(ds.object.UID); (!open && !isOpen) || n.agents == nil || t.policy.DaemonSetRoom == 0 {
		return
	}
	switch c, needed := t.claimOf(n, ds); {
	case !needed:
		t.noteRoom(n, m, n.room.Drop(ds.object.UID))
	case open:
		// During Start the claim counts from the objects' timestamps, so that a restart of the scheduler does not renew it.
		since := upSince(n.object)
		if n.daemons[ds.id] != nil {
			since = latest(since, c.Pod.CreationTimestamp.Time)
		}
		t.noteRoom(n, m, n.room.Open(c, n.object, m.keep(time.Time{}, true, since)))
	default:
		t.noteRoom(n, m, n.room.Update(c, n.object, m.now))
	}
}

// noteRoom ends the claims that have expired, and announces any change.
func (t *Tracker) noteRoom(n *node, m moment, changed bool) {
	changed = n.room.Expire(m.now) || changed
	t.roomDeadlines.Set(n.name, n.room.NextExpiry())
	t.keepingRoom.set(n.name, n.room.Len() > 0)
	announcement := Change{Node: n.name, podOnly: true, keptRoom: true}
	if changed && (len(t.changes) == 0 || t.changes[len(t.changes)-1] != announcement) {
		t.changes = append(t.changes, announcement)
	}
}

// upSince returns when the node joined or its Ready condition last changed, whichever is later.
func upSince(node *corev1.Node) time.Time {
	return latest(node.CreationTimestamp.Time, kube.NodeReadySince(node))
}

func sameSize(a, b *corev1.Node) bool {
	return a == b || equality.Semantic.DeepEqual(a.Status.Allocatable, b.Status.Allocatable)
}
