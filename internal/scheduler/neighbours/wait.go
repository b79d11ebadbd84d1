package neighbours

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/daemongate/daemongate/internal/room/fit"
)

const (
	// moment is how long another scheduler gets to act on a change. While it keeps busy, it gets up to longestRace.
	moment, longestRace = 2 * time.Second, 5 * time.Second
	poll                = 20 * time.Millisecond
)

// LetGoFirst returns once no other scheduler is likely to take the room or the devices of a pod that we have placed.
// It waits only if another scheduler has a Pending pod that fits the node, and that pod or the node has just changed.
func (n *Neighbours) LetGoFirst(ctx context.Context, assumed *corev1.Pod, seen Seen) {
	mayGo := func(context.Context) (bool, error) {
		if n.awaitsAllocation(assumed, seen) {
			return false, nil
		}
		n.mu.Lock()
		defer n.mu.Unlock()
		if n.isContested(assumed) {
			return false, nil
		}
		n.clear(assumed)
		return true, nil
	}
	if now, _ := mayGo(ctx); !now {
		// Ignore a timeout: Yield makes the final check either way.
		_ = wait.PollUntilContextTimeout(ctx, poll, longestRace, false, mayGo)
		n.catchUp(ctx, assumed.Spec.NodeName)
	}
}

// catchUp waits until the informer shows the pods that the API server has on a node. A burst of binds can delay the watch.
func (n *Neighbours) catchUp(ctx context.Context, node string) {
	ctx, cancel := context.WithTimeout(ctx, longestRace)
	defer cancel()
	bound, err := n.handle.ClientSet().CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	if err != nil {
		return
	}
	_ = wait.PollUntilContextCancel(ctx, poll, true, func(context.Context) (bool, error) {
		return !slices.ContainsFunc(bound.Items, func(pod corev1.Pod) bool { return pod.Spec.NodeName == node && n.caches.Pending(&pod) != nil }), nil
	})
}

func (n *Neighbours) isContested(pod *corev1.Pod) bool {
	node := n.caches.Node(pod.Spec.NodeName)
	if node == nil || len(n.rivals) == 0 {
		return false
	}
	bound, devices := n.caches.BoundPods(node.Name), mayUseDevices(pod)
	nodeChanged, devicesChanged := n.hasJustChanged(node, len(bound)), devices && n.isRecent(n.devicesChanged)
	// Another scheduler sees only the bound pods.
	theirs := sync.OnceValue(func() *fit.Room { return n.roomOn(node, bound) })
	ours := sync.OnceValue(func() *fit.Room { return n.fullRoom(node, pod) })
	for _, r := range n.rivals {
		isAwake := nodeChanged || n.isRecent(r.woken) || (devicesChanged && mayUseDevices(r.pod))
		switch {
		case !isAwake || !n.fits(r, node, theirs):
		case devices && mayUseDevices(r.pod):
			// Even a promise does not say which devices it gets.
			return true
		case r.promised == "":
			if ours().Add(r.pod); !ours().Takes(pod) {
				return true
			}
		}
	}
	return false
}

// hasJustChanged reports whether the node has changed recently, or has a change that our handlers have yet to see.
func (n *Neighbours) hasJustChanged(object *corev1.Node, pods int) bool {
	state := n.nodes[object.Name]
	return state == nil || state.pods > pods || !fitsTheSamePods(state.object, object) || n.isRecent(state.changed)
}

func (n *Neighbours) isRecent(change time.Time) bool {
	return time.Since(change) < moment || (time.Since(change) < longestRace && time.Since(n.lastMove) < moment)
}

// fits reports whether a rival's scheduler could bind it to the node. When in doubt it returns true.
func (n *Neighbours) fits(r *rival, node *corev1.Node, room func() *fit.Room) bool {
	// A pod can name a scheduler that does not exist. A scheduler other than the default counts only once it has marked the pod.
	isServed := r.pod.Spec.SchedulerName == corev1.DefaultSchedulerName || isUnschedulable(r.pod)
	if !isServed || !r.ask.Selects(node) || !r.ask.Tolerates(node) {
		return false
	}
	ask := r.ask
	ask.Preempts = false
	return ask.HasRoom(room().NodeInfo) && room().Takes(r.pod) && fit.MatchesAll(n.caches.VolumeAffinities(r.pod), node)
}
