package plugin

import (
	"context"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/daemongate/daemongate/internal/room/fit"
)

// longestPreBind is how long a pod waits for a placement that it counts. It is longer than our PreBind waits for another scheduler.
// A placement that takes longer is waiting for a volume or a gang, and the pod then goes ahead, as under the stock scheduler.
const longestPreBind = 7 * time.Second

// placements are the pods that have a node, and have not passed our PreBind. The scheduler counts them for affinity
// and spread at once, but our PreBind can delay or refuse them. So a pod that counts one waits for the outcome.
type placements struct {
	mu    sync.Mutex
	byPod map[types.UID]*placement
}

type placement struct {
	assumed *corev1.Pod
	since   time.Time
	// refused is set before decided is closed.
	decided chan struct{}
	refused bool
}

func (ps *placements) begin(assumed *corev1.Pod) *placement {
	own := &placement{assumed: assumed, since: time.Now(), decided: make(chan struct{})}
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.byPod == nil {
		ps.byPod = map[types.UID]*placement{}
	}
	ps.byPod[assumed.UID] = own
	return own
}

// decide ends a placement, which may be nil. Only the first call counts.
func (ps *placements) decide(own *placement, refused bool) {
	if own == nil || own.isDecided() {
		return
	}
	own.refused = refused
	close(own.decided)
	forget := func() {
		ps.mu.Lock()
		defer ps.mu.Unlock()
		if ps.byPod[own.assumed.UID] == own {
			delete(ps.byPod, own.assumed.UID)
		}
	}
	if refused {
		// Remember a refusal for a moment: the running cycle's snapshot may still show the pod.
		time.AfterFunc(time.Second, forget)
	} else {
		forget()
	}
}

func (pl *placement) isDecided() bool {
	select {
	case <-pl.decided:
		return true
	default:
		return false
	}
}

// placementsCountedBy returns the placements that the pod's affinity or spread may depend on. Only the scheduling cycle may call it.
func (p *Plugin) placementsCountedBy(pod *corev1.Pod) (counted []*placement) {
	// To refuse one member of a gang would split it.
	if fit.OnlyRepels(pod) || fit.InGang(pod) {
		return nil
	}
	counts := fit.Counts(pod, p.caches.NamespaceLabels)
	p.placements.mu.Lock()
	defer p.placements.mu.Unlock()
	for uid, other := range p.placements.byPod {
		if uid != pod.UID && counts(other.assumed) && p.isInSnapshot(other.assumed) {
			counted = append(counted, other)
		}
	}
	return counted
}

// anyIsRefused waits for the placements to be decided, and reports whether PreBind has refused any of them.
func anyIsRefused(ctx context.Context, counted []*placement) bool {
	return slices.ContainsFunc(counted, func(other *placement) bool {
		ctx, cancel := context.WithDeadline(ctx, other.since.Add(longestPreBind))
		defer cancel()
		select {
		case <-other.decided:
		case <-ctx.Done():
		}
		return other.isDecided() && other.refused
	})
}
