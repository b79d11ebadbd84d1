package agentreadiness

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/pkg/deadline"
	"github.com/daemongate/daemongate/pkg/needs"
)

const (
	// moveInterval batches the search for room in a busy cluster.
	moveInterval = 100 * time.Millisecond
	// snapshotLag is how far a cycle's snapshot may be behind our own handlers.
	snapshotLag = 250 * time.Millisecond

	// wholePassLifetime is how long one pod's look at every node serves the others whose holds expire.
	wholePassLifetime = 10 * time.Second

	minMoveBackoff = time.Second
	maxMoveBackoff = time.Minute
)

// shape groups pods that fit the same nodes, so that ten thousand held replicas
// cost one check when a node gains room.
type shape struct {
	key   string
	pod   *corev1.Pod
	needs needs.Needs
	// members counts the held pods, and those between two holds.
	members int
	held    sets.Set[*entry]

	// checked is the time up to which no node has had room.
	checked time.Time
	// wholePass is when a pass over every node last bore that out. Events alone miss
	// some room: a pod that leaves one node can open another, through its anti-affinity.
	wholePass time.Time
	// backoff is set after a move that came to nothing: we judge room only as a
	// kubelet does, and know nothing of topology spread or volume zones.
	backoff    time.Duration
	quietUntil time.Time
}

func shapeKey(pod *corev1.Pod, needed needs.Needs) string {
	trim := func(containers []corev1.Container) (trimmed []corev1.Container) {
		for i := range containers {
			c := &containers[i]
			trimmed = append(trimmed, corev1.Container{Resources: c.Resources, Ports: c.Ports, RestartPolicy: c.RestartPolicy})
		}
		return trimmed
	}
	in := &pod.Spec
	spec := corev1.PodSpec{
		Containers: trim(in.Containers), InitContainers: trim(in.InitContainers), Resources: in.Resources, Overhead: in.Overhead,
		NodeSelector: in.NodeSelector, Affinity: in.Affinity, Tolerations: in.Tolerations,
		TopologySpreadConstraints: in.TopologySpreadConstraints, Priority: in.Priority,
	}
	for i := range in.Volumes {
		if claim := needs.ClaimName(pod, &in.Volumes[i]); claim != "" {
			spec.Volumes = append(spec.Volumes, corev1.Volume{Name: claim})
		}
	}
	workload := pod.Namespace
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		workload += "/" + string(owner.UID)
	}
	encoded, err := spec.Marshal()
	if err != nil {
		return string(pod.UID)
	}
	return fmt.Sprintf("%s %v %s", workload, needed, encoded)
}

// The methods below need the ledger's lock.

func (l *ledger) joinShape(e *entry, key string, passStarted time.Time) {
	since := passStarted.Add(-snapshotLag)
	if e.shape == nil || e.shape.key != key {
		l.leaveShape(e)
		if l.shapes[key] == nil {
			l.shapes[key] = &shape{key: key, pod: e.pod, needs: e.needs, held: sets.New[*entry](), checked: since}
		}
		e.shape = l.shapes[key]
		e.shape.members++
	}
	if len(e.shape.held) == 0 || since.Before(e.shape.checked) {
		e.shape.checked = since
	}
	e.shape.held.Insert(e)
	l.moveSoon()
}

func (l *ledger) leaveShape(e *entry) {
	if e.shape == nil {
		return
	}
	if e.shape.members--; e.shape.members == 0 {
		delete(l.shapes, e.shape.key)
	}
	e.shape, e.moved = nil, false
}

// noteRoom records that a node may have room that it did not have before.
func (l *ledger) noteRoom(node string) {
	if l.cluster.node(node) == nil {
		delete(l.roomSince, node)
		return
	}
	l.roomSince[node] = l.clock.Now()
	l.moveSoon()
}

func (l *ledger) moveSoon() {
	due := deadline.Earliest(l.moveDue, l.lastMove.Add(moveInterval))
	if l.held > 0 && !due.Equal(l.moveDue) {
		l.moveDue = due
		l.wakeBell.Ring()
	}
}

// dropClaim frees the room that a moved pod was counted in, once it has had its cycle.
func (l *ledger) dropClaim(e *entry) {
	if e.movingTo != "" {
		l.moving.remove(e.movingTo, e)
		l.noteRoom(e.movingTo)
		e.movingTo = ""
	}
}

// moveFailed is for a pod that found no ready node in the pass that began at passStarted.
func (l *ledger) moveFailed(e *entry, passStarted time.Time) {
	if !e.moved {
		return
	}
	e.moved = false
	s := e.shape
	s.checked = passStarted.Add(-snapshotLag)
	if now := l.clock.Now(); !now.Before(s.quietUntil) {
		s.backoff = min(max(2*s.backoff, minMoveBackoff), maxMoveBackoff)
		s.quietUntil = now.Add(s.backoff)
	}
}

func (l *ledger) moveSucceeded(e *entry) {
	if e.moved {
		e.shape.backoff, e.shape.quietUntil = 0, time.Time{}
		l.moveSoon()
	}
}
