// Package waiting has the Board, which tracks every pod that has failed a scheduling cycle, for all profiles of one scheduler.
// The Board decides when such a pod gets its next cycle. Only that cycle decides where the pod goes.
//
// In order:
//
//  1. A cycle fails, and the pod is parked in a class: a group of pods that every filter judges alike (cycle.go, class.go).
//  2. A node changes. Each class that could now use the node becomes due, that is, worth trying again (changes.go).
//  3. The due class that ranks highest gets a turn: one cycle of its first pod. After a success the
//     next turn follows at once. After a failure the class's other pods are not tried (turns.go).
//  4. A class that only a warming node would take gets a turn to be held there, in Permit (hold.go).
//     Replicas that pile up on the first nodes to join are placed again (rebalance.go).
//  5. A hold is released once the pod's agents are ready, and the pods that outrank it have had their turn (release.go).
//  6. Pods whose message has gone out of date get a full cycle, a few each second (messages.go).
//
// A full cycle judges every node and writes the pod's message. A brief cycle, such as most turns, skips the nodes that are ruled out.
//
// precedence.go says which pod goes first, and keepers.go reserves room on warming nodes for such pods.
// Turns and holds need a Known profile. In any other profile, a pod is woken by each change that could let it fit.
package waiting

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/daemongate/daemongate/internal/kube"
)

// Scheduler is all that the Board can do to the scheduler, or ask of it.
type Scheduler interface {
	// Wake gives a queued pod a cycle. If the pod is in a cycle now, the queue retries it once that cycle has failed.
	Wake(*corev1.Pod)
	// WaitingPod returns a pod that waits in Permit, or nil.
	WaitingPod(types.UID) kube.WaitingPod
	// Pending returns the pods that are lined up for a cycle, and those that are in one.
	Pending() (queued, inFlight []*corev1.Pod)
}
