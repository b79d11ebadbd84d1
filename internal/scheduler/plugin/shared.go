package plugin

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	schedqueue "k8s.io/kubernetes/pkg/scheduler/backend/queue"

	"github.com/daemongate/daemongate/internal/install/placeholders"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/room/fit"
	"github.com/daemongate/daemongate/internal/scheduler/caches"
	"github.com/daemongate/daemongate/internal/scheduler/leadership"
	"github.com/daemongate/daemongate/internal/scheduler/neighbours"
	"github.com/daemongate/daemongate/internal/scheduler/waiting"
)

// shared is what all profiles of one scheduler have in common. The scheduler builds them one by one, before any event or cycle.
type shared struct {
	board      *waiting.Board
	caches     *caches.Caches
	marks      *marks
	placements placements
	neighbours *neighbours.Neighbours
	guards     Guards
	lease      *leadership.Lease
	// sieve is used only by the scheduling cycle, so it needs no lock.
	sieve    fit.Sieve
	profiles map[string]*waiting.Profile
	// names are the names of the scheduler's profiles. Without Attach, they are only those that have the plugin.
	names sets.Set[string]
	// anyHandle is one profile's handle. Any will do, since the profiles share the queue and the pods in Permit.
	anyHandle kube.Handle

	// These are set by Attach. mayHold says that every profile is Known, and has the plugin in Enforce mode.
	queue   schedqueue.SchedulingQueue
	mayHold bool
}

// schedulers has a *shared for each scheduler in the process, keyed by its informer factory.
var schedulers sync.Map

func sharedBy(ctx context.Context, handle kube.Handle, host Host) (s *shared, err error) {
	factory := handle.SharedInformerFactory()
	if found, ok := schedulers.Load(factory); ok {
		return found.(*shared), nil
	}
	guards := host.Guards
	if given := cmp.Or(guards, NewGuards()); given.Install(handle.ClientSet()) {
		guards = given
	}
	s = &shared{guards: guards, lease: host.Lease, profiles: map[string]*waiting.Profile{}, names: sets.New[string](), anyHandle: handle, marks: newMarks(handle.ClientSet())}
	if s.caches, err = caches.New(factory); err != nil {
		return nil, err
	}
	s.board = waiting.NewBoard(s, s.caches)
	s.neighbours = neighbours.New(s, s.caches, handle)
	if _, err := kube.Subscribe(append(s.subscriptions(factory), s.neighbours.Subscriptions(factory)...)...); err != nil {
		return nil, fmt.Errorf("watching the cluster: %w", err)
	}
	schedulers.Store(factory, s)
	context.AfterFunc(ctx, func() { schedulers.Delete(factory) })
	go s.board.Run(ctx)
	go func() {
		if host.Lease.Wait(ctx) == nil {
			placeholders.RemoveOrphans(ctx, handle.ClientSet(), s.caches.Placeholders)
		}
	}()
	return s, nil
}

// Wake implements waiting.Scheduler.
func (s *shared) Wake(pod *corev1.Pod) {
	s.anyHandle.Activate(klog.Background(), map[string]*corev1.Pod{string(pod.UID): pod})
}

// Leads implements neighbours.Scheduler.
func (s *shared) Leads() bool { return s.lease == nil || s.lease.IsHeld() }

// Schedules implements neighbours.Scheduler.
func (s *shared) Schedules(pod *corev1.Pod) bool { return s.names.Has(pod.Spec.SchedulerName) }

// WaitingPod implements waiting.Scheduler.
func (s *shared) WaitingPod(uid types.UID) kube.WaitingPod { return s.anyHandle.GetWaitingPod(uid) }

// Pending implements waiting.Scheduler. The Board asks only about turns and holds, which need Attach.
func (s *shared) Pending() (queued, inFlight []*corev1.Pod) {
	return s.queue.PodsInActiveQ(), s.queue.InFlightPods()
}
