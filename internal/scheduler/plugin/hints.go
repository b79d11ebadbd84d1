package plugin

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	schedutil "k8s.io/kubernetes/pkg/scheduler/util"

	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/scheduler/upstream"
)

// EventsToRegister returns queueing hints for the changes that the Board cannot wake a pod for: those
// between a cycle's snapshot and its PreFilter, and all changes in a profile that is not Known.
func (p *Plugin) EventsToRegister(context.Context) ([]fwk.ClusterEventWithHint, error) {
	event := func(resource fwk.EventResource, actions fwk.ActionType, hint fwk.QueueingHintFn) fwk.ClusterEventWithHint {
		return fwk.ClusterEventWithHint{Event: fwk.ClusterEvent{Resource: resource, ActionType: actions}, QueueingHintFn: hint}
	}
	return []fwk.ClusterEventWithHint{
		event(fwk.Node, nodeChanges, p.afterNodeChange),
		event(fwk.Pod, podShrinks, p.afterPodShrinks),
		event(fwk.PersistentVolumeClaim, fwk.Add|fwk.Update, p.afterClaimChange),
		event(fwk.PersistentVolume, fwk.Add, p.afterStorageChange),
		event(fwk.StorageClass, fwk.Add|fwk.Update, p.afterStorageChange),
	}, nil
}

func (p *Plugin) afterNodeChange(_ klog.Logger, pod *corev1.Pod, oldObject, newObject any) (fwk.QueueingHint, error) {
	_, node, err := schedutil.As[*corev1.Node](oldObject, newObject)
	// The message may blame a node that is gone.
	return queueIf(node == nil || p.board.CouldUse(pod, node)), err
}

// afterPodShrinks queues the pod if the other pod has freed room on a node that it could use,
// or used one of its ReadWriteOncePod claims (see upstream.HasMiscountedClaim).
func (p *Plugin) afterPodShrinks(_ klog.Logger, pod *corev1.Pod, oldObject, newObject any) (fwk.QueueingHint, error) {
	other, _, err := schedutil.As[*corev1.Pod](oldObject, newObject)
	if err != nil {
		return fwk.Queue, err
	}
	if node, err := p.caches.Nodes.Get(nodeOf(other)); err == nil && p.board.CouldUse(pod, node) {
		return fwk.Queue, nil
	}
	exclusive := upstream.ExclusiveClaims(p.caches.Claims, pod)
	return queueIf(pod.Namespace == other.Namespace && hasClaim(other, func(name string) bool { return slices.Contains(exclusive, name) })), nil
}

// nodeOf returns the node on which a pod takes room.
func nodeOf(pod *corev1.Pod) string { return cmp.Or(pod.Spec.NodeName, pod.Status.NominatedNodeName) }

func (p *Plugin) afterClaimChange(_ klog.Logger, pod *corev1.Pod, oldObject, newObject any) (fwk.QueueingHint, error) {
	_, claim, err := schedutil.As[*corev1.PersistentVolumeClaim](oldObject, newObject)
	return queueIf(err == nil && claim.Namespace == pod.Namespace && hasClaim(pod, func(name string) bool { return name == claim.Name })), err
}

// afterStorageChange queues a pod with claims if its needs have changed. A PersistentVolume or StorageClass can name its CSI driver.
func (p *Plugin) afterStorageChange(_ klog.Logger, pod *corev1.Pod, _, _ any) (fwk.QueueingHint, error) {
	return queueIf(hasClaim(pod, func(name string) bool { return name != "" }) && p.board.NeedsChanged(pod)), nil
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
