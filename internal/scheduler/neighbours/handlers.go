package neighbours

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/daemongate/daemongate/internal/scheduler/metrics"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/room/fit"
)

// Subscriptions returns the handlers that Neighbours need.
func (n *Neighbours) Subscriptions(factory informers.SharedInformerFactory) []kube.Subscription {
	core := factory.Core().V1()
	return append(n.deviceSubscriptions(factory),
		kube.Subscription{Informer: core.Pods().Informer(), Handler: kube.Handler(n.podChanged, func(pod *corev1.Pod) { n.podChanged(pod, nil) })},
		kube.Subscription{Informer: core.Nodes().Informer(), Handler: kube.Handler(n.nodeChanged, func(node *corev1.Node) { n.nodeChanged(node, nil) })},
		kube.Subscription{Informer: core.PersistentVolumeClaims().Informer(), Handler: kube.Handler(n.claimChanged, func(*corev1.PersistentVolumeClaim) {})},
	)
}

// update runs a change under the lock, and then wakes the pods that it returns.
func (n *Neighbours) update(change func() (wake []*corev1.Pod)) {
	n.mu.Lock()
	wake := change()
	n.mu.Unlock()
	for _, pod := range wake {
		n.scheduler.Wake(pod)
	}
}

func (n *Neighbours) changeNode(name string, change func(*node)) {
	if n.nodes[name] == nil {
		n.nodes[name] = &node{lastBind: map[bool]time.Time{}}
	}
	state := n.nodes[name]
	if change(state); state.object == nil && state.pods == 0 {
		delete(n.nodes, name)
	}
}

// nodeChanged records a node's change. old is nil for a new node, and object for a deleted one.
func (n *Neighbours) nodeChanged(old, object *corev1.Node) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.changeNode(cmp.Or(object, old).Name, func(state *node) {
		if state.object = object; !fitsTheSamePods(old, object) {
			state.changed = time.Now()
		}
	})
}

func fitsTheSamePods(a, b *corev1.Node) bool {
	return a == b || (a != nil && b != nil && a.Spec.Unschedulable == b.Spec.Unschedulable && maps.Equal(a.Labels, b.Labels) &&
		equality.Semantic.DeepEqual(a.Spec.Taints, b.Spec.Taints) && maps.EqualFunc(a.Status.Allocatable, b.Status.Allocatable, resource.Quantity.Equal))
}

// podChanged records a pod's change. old is nil for a new pod, and pod for a deleted one.
func (n *Neighbours) podChanged(old, pod *corev1.Pod) {
	if old != nil && pod != nil && old.UID != pod.UID {
		// A relist shows a pod that was made again as an update.
		n.podChanged(old, nil)
		old = nil
	}
	if isBound(old) && isBound(pod) && old.Generation == pod.Generation {
		return
	}
	n.update(func() []*corev1.Pod {
		n.countOnNode(old, pod)
		if known := cmp.Or(pod, old); !n.scheduler.Schedules(known) {
			return n.setRival(known.UID, pod)
		}
		n.setOwn(cmp.Or(pod, old).UID, pod)
		return nil
	})
}

func isBound(pod *corev1.Pod) bool { return pod != nil && pod.Spec.NodeName != "" }

func isPending(pod *corev1.Pod) bool {
	return pod != nil && pod.Spec.NodeName == "" && pod.DeletionTimestamp == nil
}

func (n *Neighbours) countOnNode(old, pod *corev1.Pod) {
	if isBound(old) {
		// It has left, or been resized.
		n.changeNode(old.Spec.NodeName, func(state *node) { state.pods, state.changed = state.pods-1, time.Now() })
	}
	if isBound(pod) {
		n.changeNode(pod.Spec.NodeName, func(state *node) {
			if state.pods++; old != nil && !isBound(old) && state.object != nil {
				n.noteBind(state, pod)
			}
		})
	}
}

// noteBind records a bind to the node, and counts the races that yielding could not prevent.
func (n *Neighbours) noteBind(on *node, pod *corev1.Pod) {
	ours := n.scheduler.Schedules(pod)
	on.lastBind[ours] = time.Now()
	if time.Since(on.lastBind[!ours]) < longestRace && !n.roomOn(on.object, without(n.caches.BoundPods(on.object.Name), pod)).Takes(pod) {
		n.count(metrics.RaceOverfilled)
	}
	if !ours {
		n.lastMove = time.Now()
		n.noteRobbed(on.object, pod)
	}
}

func (n *Neighbours) setOwn(uid types.UID, pod *corev1.Pod) {
	delete(n.preemptors, uid)
	if !isPending(pod) {
		delete(n.cleared, uid)
		delete(n.turnedAway, uid)
		delete(n.robbed, uid)
		delete(n.putOff, uid)
	} else if pod.Status.NominatedNodeName != "" {
		n.preemptors[uid] = pod
	}
}

// setRival records the new version of another scheduler's pod, or nil if it is deleted. It returns our pods to wake.
func (n *Neighbours) setRival(uid types.UID, pod *corev1.Pod) (wake []*corev1.Pod) {
	old := n.rivals[uid]
	if !isPending(pod) || len(pod.Spec.SchedulingGates) > 0 {
		delete(n.rivals, uid)
		if old == nil {
			return nil
		}
		return append(n.setPromise(old, old.pod, ""), n.robbedBy(old.pod)...)
	}
	if old == nil {
		old = &rival{pod: pod, woken: time.Now()}
		n.rivals[uid] = old
	}
	if isUnschedulable(pod) && (!isUnschedulable(old.pod) || old.pod == pod || kube.SchedulerMessage(pod) != kube.SchedulerMessage(old.pod)) {
		old.woken, n.lastMove = time.Time{}, time.Now()
	}
	old.ask = fit.AskOf(pod)
	return n.setPromise(old, pod, pod.Status.NominatedNodeName)
}

func isUnschedulable(pod *corev1.Pod) bool {
	_, scheduled := podutil.GetPodCondition(&pod.Status, corev1.PodScheduled)
	return scheduled != nil && scheduled.Reason == corev1.PodReasonUnschedulable
}

// claimChanged marks the rivals that use a new or newly bound claim as woken, since their scheduler will now retry them.
func (n *Neighbours) claimChanged(old, claim *corev1.PersistentVolumeClaim) {
	if old != nil && old.Spec.VolumeName == claim.Spec.VolumeName {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, r := range n.rivals {
		if r.pod.Namespace == claim.Namespace && slices.ContainsFunc(r.pod.Spec.Volumes, func(v corev1.Volume) bool { return needs.ClaimName(r.pod, &v) == claim.Name }) {
			r.woken = time.Now()
		}
	}
}
