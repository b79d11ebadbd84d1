package plugin

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	schedutil "k8s.io/kubernetes/pkg/scheduler/util"

	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/rejection"
	"github.com/daemongate/daemongate/internal/room/fit"
	"github.com/daemongate/daemongate/internal/scheduler/upstream"
)

// PreEnqueue keeps a pod that was just rejected out of the next cycle until the Board wakes it.
func (p *Plugin) PreEnqueue(_ context.Context, pod *corev1.Pod) *fwk.Status {
	if p.board.MayEnqueue(pod) {
		return nil
	}
	return reject(rejection.Retry, "waiting to be retried after a rejected placement")
}

// EventsToRegister covers what the Board cannot wake a pod for.
func (p *Plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	event := func(resource fwk.EventResource, actions fwk.ActionType, hint fwk.QueueingHintFn) fwk.ClusterEventWithHint {
		return fwk.ClusterEventWithHint{Event: fwk.ClusterEvent{Resource: resource, ActionType: actions}, QueueingHintFn: hint}
	}
	return []fwk.ClusterEventWithHint{
		// The tracker may announce a node before the scheduler's cache has it.
		event(fwk.Node, fwk.Add, nil),
		event(fwk.Pod, fwk.Delete, p.afterPodDeleted),
		event(fwk.PersistentVolumeClaim, fwk.Add|fwk.Update, afterClaimChange),
		event(fwk.PersistentVolume, fwk.Add, afterStorageChange),
		event(fwk.StorageClass, fwk.Add|fwk.Update, afterStorageChange),
	}, nil
}

// afterPodDeleted is for a pod that waits for a miscounted claim or port, or for holds to end, which the framework reports as deletions.
func (p *Plugin) afterPodDeleted(_ klog.Logger, pod *corev1.Pod, oldObject, newObject any) (fwk.QueueingHint, error) {
	deleted, _, err := schedutil.As[*corev1.Pod](oldObject, newObject)
	if err != nil {
		return fwk.Queue, err
	}
	if upstream.UsesAnyPort(deleted, upstream.HostPorts(pod)) {
		return fwk.Queue, nil
	}
	exclusive := upstream.ExclusiveClaims(p.caches.Claims, pod)
	if pod.Namespace == deleted.Namespace && hasClaim(deleted, func(name string) bool { return slices.Contains(exclusive, name) }) {
		return queueIf(!p.board.WillWake(pod)), nil
	}
	// Counts comes last, since it parses the pod's selectors.
	return queueIf(fit.DependsOnOtherPods(pod) && !p.board.WillWake(pod) && fit.Counts(pod, p.caches.NamespaceLabels)(deleted)), nil
}

func afterClaimChange(_ klog.Logger, pod *corev1.Pod, oldObject, newObject any) (fwk.QueueingHint, error) {
	_, claim, err := schedutil.As[*corev1.PersistentVolumeClaim](oldObject, newObject)
	return queueIf(err == nil && claim.Namespace == pod.Namespace && hasClaim(pod, func(name string) bool { return name == claim.Name })), err
}

// afterStorageChange is for a pod whose driver could not be looked up, or comes from a StorageClass.
func afterStorageChange(_ klog.Logger, pod *corev1.Pod, _, _ any) (fwk.QueueingHint, error) {
	return queueIf(hasClaim(pod, func(name string) bool { return name != "" })), nil
}

func hasClaim(pod *corev1.Pod, matches func(name string) bool) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return matches(needs.ClaimName(pod, &v)) })
}

func queueIf(worthIt bool) fwk.QueueingHint {
	if worthIt {
		return fwk.Queue
	}
	return fwk.QueueSkip
}
