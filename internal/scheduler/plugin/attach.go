package plugin

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler"
	schedulerconfig "k8s.io/kubernetes/pkg/scheduler/apis/config"
	schedqueue "k8s.io/kubernetes/pkg/scheduler/backend/queue"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	schedplugins "k8s.io/kubernetes/pkg/scheduler/framework/plugins"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/scheduler/upstream"
	"github.com/daemongate/daemongate/internal/scheduler/waiting"
)

const (
	// These are the events that boardQueue passes to the Board, and that the plugin has queueing hints for.
	nodeChanges = fwk.Add | fwk.Delete | fwk.UpdateNodeAllocatable | fwk.UpdateNodeLabel | fwk.UpdateNodeTaint
	podShrinks  = fwk.Delete | fwk.UpdatePodScaleDown
)

// localFilters look at nothing but the one node and the pods on it.
var localFilters = shapeOnly.Union(sets.New(Name, names.NodePorts, names.NodeName))

// Attach lets the Board see the queue's events and the failed cycles of a scheduler that has not started.
// Without it no pod is held, and a change wakes every pod that it concerns. That is slower, but still correct.
func Attach(ctx context.Context, sched *scheduler.Scheduler) error {
	var s *shared
	for _, profile := range sched.Profiles {
		found, _ := schedulers.Load(profile.SharedInformerFactory())
		s, _ = found.(*shared)
	}
	if s == nil {
		return nil
	}
	s.queue = sched.SchedulingQueue
	s.judgeProfiles(klog.FromContext(ctx), sched)
	queue, err := upstream.WithBindFilter(ctx, sched, func(info *framework.QueuedPodInfo) (follows, sinceSnapshot bool) {
		// The Board cannot tell which pods a profile's default spread constraints count, so the queue must retry those pods.
		byDefaults := len(info.Pod.Spec.TopologySpreadConstraints) == 0 && info.UnschedulablePlugins.Has(names.PodTopologySpread)
		follows, sinceSnapshot = s.board.FollowsBinds(info.Pod)
		return follows && !byDefaults, sinceSnapshot
	})
	sched.SchedulingQueue, sched.FailureHandler = boardQueue{queue, s.board}, s.handleFailure(ctx, sched.FailureHandler)
	return err
}

func (s *shared) judgeProfiles(logger klog.Logger, sched *scheduler.Scheduler) {
	s.mayHold = true
	for name, profile := range sched.Profiles {
		s.names.Insert(name)
		ours, why := s.profiles[name], whyUnknown(profile)
		if ours != nil {
			ours.Known = why == ""
		}
		if ours == nil || ours.Policy.Audit {
			why = "does not have the plugin enforce"
		}
		if why != "" {
			s.mayHold = false
			logger.Info("No pod will be held in Permit, since a profile "+why, "profile", name)
		}
	}
}

// whyUnknown returns why the Board cannot predict the profile's filtering, or "" if it can. That takes
// no extender, no plugins but Kubernetes' own and ours, and all the filters that fit.Ask imitates.
func whyUnknown(profile framework.Framework) string {
	if len(profile.Extenders()) > 0 {
		return "has an extender"
	}
	plugins, inTree, lacking := profile.ListPlugins(), schedplugins.NewInTreeRegistry(), shapeOnly.Clone()
	for _, set := range []schedulerconfig.PluginSet{plugins.QueueSort, plugins.PreFilter, plugins.Filter, plugins.PostFilter, plugins.Reserve, plugins.Permit} {
		for _, plugin := range set.Enabled {
			if plugin.Name != Name && inTree[plugin.Name] == nil {
				return "has the plugin " + plugin.Name
			}
		}
	}
	for _, plugin := range plugins.Filter.Enabled {
		lacking.Delete(plugin.Name)
	}
	if len(lacking) > 0 {
		return "lacks the filter " + sets.List(lacking)[0]
	}
	return ""
}

// boardQueue tells the Board of changes of nodes and of their room, and keeps the queue from retrying the Board's pods for them.
type boardQueue struct {
	schedqueue.SchedulingQueue
	board *waiting.Board
}

func (q boardQueue) MoveAllToActiveOrBackoffQueue(logger klog.Logger, event fwk.ClusterEvent, oldObj, newObj any, check schedqueue.PreEnqueueCheck) {
	if bound, isPod := newObj.(*corev1.Pod); isPod && event == framework.EventAssignedPodAdd {
		q.board.PodBound(bound)
		q.SchedulingQueue.MoveAllToActiveOrBackoffQueue(logger, event, oldObj, newObj, check)
		return
	}
	node, isNode := newObj.(*corev1.Node)
	deleted, wasNode := oldObj.(*corev1.Node)
	pod, isPod := oldObj.(*corev1.Pod)
	told := true
	switch {
	case isNode && event.ActionType&^(fwk.UpdateNodeCondition|fwk.UpdateNodeAnnotation) != 0:
		q.board.NodeChanged(node.Name)
	case wasNode && !isNode:
		q.board.NodeDeleted(deleted)
	case isPod && event.ActionType&^podShrinks == 0:
		q.board.RoomChanged(nodeOf(pod))
	case event.Resource == fwk.CSINode:
		// The Tracker tells the Board of CSINode changes, and no other plugin in localFilters reads CSINodes.
	default:
		told = false
	}
	q.SchedulingQueue.MoveAllToActiveOrBackoffQueue(logger, event, oldObj, newObj, func(pod *corev1.Pod) bool {
		return (check == nil || check(pod)) && q.board.Hears(pod, told)
	})
}

// handleFailure wraps the scheduler's failure handler. It tells the Board of each failure,
// and keeps the pod's message as it is after a cycle that skipped nodes, unless the pod preempted.
func (s *shared) handleFailure(lifetime context.Context, inner scheduler.FailureHandlerFn) scheduler.FailureHandlerFn {
	return func(ctx context.Context, profile framework.Framework, info *framework.QueuedPodInfo, status *fwk.Status, nominating *kube.NominatingInfo, start time.Time) {
		diagnosis := &framework.Diagnosis{}
		if failure, ok := errors.AsType[*framework.FitError](status.AsError()); ok {
			diagnosis = &failure.Diagnosis
		}
		end := s.board.Failed(info.Pod, localFilters.IsSuperset(diagnosis.UnschedulablePlugins) && len(diagnosis.PendingPlugins) == 0)
		defer end.Requeued()
		if info.Pod.Spec.NodeName != "" && diagnosis.UnschedulablePlugins.Has(Name) {
			// Our Permit has rejected the pod. Call Done first: the queue would drop a pod that is popped again before
			// its last cycle is marked as done. With no plugin to blame, the queue does not look up that cycle's events either.
			s.queue.Done(info.Pod.UID)
			diagnosis.UnschedulablePlugins = nil
		}
		switch {
		case end.Silent && !nominates(nominating):
			profile = kube.Redirected{Framework: profile}
		case end.Parked && !nominates(nominating) && nodeOf(info.Pod) == "" && profile.APICacher() == nil:
			profile = kube.Redirected{Framework: profile, Write: func(pod *corev1.Pod, c *corev1.PodCondition) { s.marks.write(lifetime, pod, c) }}
		case end.Brief && diagnosis.NodeToStatus != nil:
			// A brief cycle has preempted, and the nomination must be written. Give the nodes that it skipped a reason.
			diagnosis.NodeToStatus.SetAbsentNodesStatus(unresolvable("node(s) that are full, do not suit the pod or are not ready for it"))
		}
		inner(ctx, profile, info, status, nominating, start)
	}
}

func nominates(info *kube.NominatingInfo) bool { return info != nil && info.NominatedNodeName != "" }
