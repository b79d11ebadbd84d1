package waiting

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/room/fit"
	"github.com/daemongate/daemongate/internal/taints"
)

// placement is a pod and its node as the filters saw them.
type placement struct {
	assumed *corev1.Pod
	node    *corev1.Node
}

// outdatedBy returns what has changed since the filters ran, room aside. The arguments are the newest versions, or nil once gone.
func (p placement) outdatedBy(pod *corev1.Pod, node *corev1.Node) (how outcome, outdated bool) {
	switch {
	case pod == nil:
		return podGone, true
	case pod.Generation != p.assumed.Generation || !maps.Equal(pod.Labels, p.assumed.Labels):
		return podChanged, true
	case node == nil || node.UID != p.node.UID:
		return nodeGone, true
	case !taints.Allow(pod.Spec.Tolerations, node):
		return nodeRepels, true
	case !labels.ValidatedSetSelector(p.node.Labels).Matches(labels.Set(node.Labels)):
		// The profile's addedAffinity, or another plugin, may have asked for any label that the filters saw.
		return noRoom, true
	case !sets.New(kube.DeclaredFeatures(node)...).HasAll(kube.DeclaredFeatures(p.node)...):
		return noRoom, true
	}
	return outcome{}, false
}

// movesKept is how long a move is remembered. It must be longer than PreBind waits for a watch, or for another scheduler.
const movesKept = 10 * time.Second

// move is a pod that has left its node, or was seen bound where no cycle of ours had placed it.
type move struct {
	pod  *corev1.Pod
	seen time.Time
}

func (b *Board) noteMove(pod *corev1.Pod) {
	for len(b.moves) > 0 && time.Since(b.moves[0].seen) > movesKept {
		b.moves = b.moves[1:]
	}
	b.moves = append(b.moves, move{pod, time.Now()})
}

// StillFits checks a placed pod against the newest objects, as the release of a hold does. It cannot check rules such as
// spread or volumes. It assumes that those still hold, unless the cycle may have missed a bind that affects them.
func (b *Board) StillFits(assumed *corev1.Pod, chosen *corev1.Node) (fits bool) {
	b.with(assumed, func(e *entry) {
		pod, node := b.caches.Pending(assumed), b.caches.Node(chosen.Name)
		if _, outdated := (placement{assumed, chosen}).outdatedBy(pod, node); outdated || fit.InGang(pod) || time.Since(e.since) > movesKept/2 {
			return
		}
		room, counts := b.roomWithNeighbours(node, e), fit.Counts(pod, b.caches.NamespaceLabels)
		fits = e.profile.Admits(room.NodeInfo, pod, nil) && !room.Repels(pod) && !slices.ContainsFunc(b.moves, func(other move) bool {
			return other.seen.After(e.since.Add(-time.Second)) && (counts(other.pod) || (fit.HasOwnClaims(pod) && fit.HasOwnClaims(other.pod)))
		})
	})
	return fits
}

// CountedHaveMoved reports whether a pod that this one's affinity or spread counts has made a move since a time.
func (b *Board) CountedHaveMoved(pod *corev1.Pod, since time.Time) (moved bool) {
	counts := fit.Counts(pod, b.caches.NamespaceLabels)
	b.locked(func() {
		moved = slices.ContainsFunc(b.moves, func(m move) bool { return !m.seen.Before(since) && counts(m.pod) })
	})
	return moved
}
