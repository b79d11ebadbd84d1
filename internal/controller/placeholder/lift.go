package placeholder

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/daemongate/daemongate/internal/kube"
)

const (
	// candidateTaint is Cluster Autoscaler's mark on a node that it means to remove.
	candidateTaint = "DeletionCandidateOfClusterAutoscaler"
	// A trial lasts trialLoops of the autoscaler's loops, and the next begins retryLoops after it began. A loop takes 10 s by default.
	trialLoops, retryLoops = 3, 60
	longestLoop            = time.Minute
)

// lifts decides when an empty stuck node loses its placeholder. The autoscaler removes no node that has a placeholder. But without one,
// it drains pods towards an empty node that it may not remove, as at the group's minimum size. So the placeholder is removed for a short
// trial, and stays away only if the node gets candidateTaint.
type lifts struct {
	// loop counts the autoscaler's loops, and lastLoop is when the last began.
	loop              int
	lastLoop, counted time.Time
	// began has the loop in which each node's trial began, as of the last look. asked collects the same for this look.
	began, asked map[types.UID]int
}

// beginLook counts a new loop of the autoscaler, and forgets the nodes for which the last look did not call try.
func (l *lifts) beginLook(lastLoop time.Time) {
	// A status ConfigMap that never changes, such as one that a tenant has made up, must not prolong a trial.
	if !lastLoop.Equal(l.lastLoop) || time.Since(l.counted) > longestLoop {
		l.loop, l.lastLoop, l.counted = l.loop+1, lastLoop, time.Now()
	}
	l.began, l.asked = l.asked, map[types.UID]int{}
}

// try begins or continues the trial of a node that could go, and reports whether it should be without its placeholder now.
func (l *lifts) try(node *corev1.Node) (lifted bool) {
	began, tried := l.began[node.UID]
	if !tried || l.loop-began >= retryLoops {
		began = l.loop
	}
	l.asked[node.UID] = began
	return l.loop-began < trialLoops || kube.HasTaint(node, candidateTaint)
}
