// Package waiting has the Board: every pod that has failed a scheduling cycle, for all profiles of one scheduler.
// The Board says when such a pod gets its next cycle. Where it goes is for that cycle alone to decide.
//
// In order:
//
//  1. A cycle fails, and the pod is parked in a class with its like (cycle.go, class.go).
//  2. A node changes, and is due for each class that could now use it (changes.go).
//  3. The due class that ranks highest gets a turn: one cycle of its first pod. After a success the
//     next turn follows at once, and a failure stands for the whole class (turns.go).
//  4. A class that only a warming node would take gets a turn to be held there, in Permit (hold.go).
//  5. A hold is released once its agents are ready, and all who outrank it have had their turn (release.go).
//  6. Pods whose message has gone out of date get a full cycle, a few each second (messages.go).
//
// precedence.go says who goes before whom, and keepers.go whose room is kept meanwhile.
// Turns and holds need a Known profile.
// Any other pod is simply woken by each change that could let it in.
package waiting

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/daemongate/daemongate/internal/kube"
)

// Scheduler is all that the Board can do to the scheduler, or ask of it.
type Scheduler interface {
	// Wake gives a queued pod a cycle. For a pod that is in one, the queue remembers that until it has failed.
	Wake(*corev1.Pod)
	// WaitingPod returns a pod that waits in Permit, or nil.
	WaitingPod(types.UID) kube.WaitingPod
	// Pending returns the pods that are lined up for a cycle, and those that are in one.
	Pending() (queued, inFlight []*corev1.Pod)
}
