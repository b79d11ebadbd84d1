package neighbours

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/util/retry"
	"k8s.io/klog/v2"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/utils/ptr"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/scheduler/upstream"
)

type device struct{ driver, pool, name string }

func hasDRA() bool { return utilfeature.DefaultFeatureGate.Enabled(features.DynamicResourceAllocation) }

func (n *Neighbours) deviceSubscriptions(factory informers.SharedInformerFactory) []kube.Subscription {
	if !hasDRA() {
		return nil
	}
	changed := func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.devicesChanged = time.Now()
	}
	resources := factory.Resource().V1()
	return []kube.Subscription{
		{Informer: resources.ResourceSlices().Informer(), Handler: kube.Handler(func(_, _ *resourcev1.ResourceSlice) { changed() }, func(*resourcev1.ResourceSlice) {})},
		{Informer: resources.DeviceClasses().Informer(), Handler: kube.Handler(func(_, _ *resourcev1.DeviceClass) { changed() }, func(*resourcev1.DeviceClass) {})},
		{Informer: resources.ResourceClaims().Informer(), Handler: kube.Handler(func(_, claim *resourcev1.ResourceClaim) {
			// The claim has given its devices back, or it is new and a pod that waited for it can be tried now.
			if claim.Status.Allocation == nil {
				changed()
			}
		}, func(*resourcev1.ResourceClaim) { changed() })},
	}
}

// mayUseDevices reports whether the pod has a claim, or asks for an extended resource, which DRA may serve.
func mayUseDevices(pod *corev1.Pod) bool {
	for container := range podutil.ContainerIter(&pod.Spec, podutil.InitContainers|podutil.Containers) {
		for name := range container.Resources.Requests {
			if strings.Contains(string(name), "/") {
				return true
			}
		}
	}
	return len(pod.Spec.ResourceClaims) > 0
}

// claims returns all ResourceClaims, or nil if the pod uses no devices.
// They include the allocation that DRA's PreBind has just written, which the informer may lack.
func (n *Neighbours) claims(of *corev1.Pod) []*resourcev1.ResourceClaim {
	if !mayUseDevices(of) || !hasDRA() {
		return nil
	}
	// Listing a cache cannot fail.
	all, _ := n.handle.SharedDRAManager().ResourceClaims().List()
	return all
}

func isReservedFor(claim *resourcev1.ResourceClaim, pod *corev1.Pod) bool {
	return slices.ContainsFunc(claim.Status.ReservedFor, func(consumer resourcev1.ResourceClaimConsumerReference) bool { return consumer.UID == pod.UID })
}

func isOnlyFor(claim *resourcev1.ResourceClaim, pod *corev1.Pod) bool {
	return claim.Status.Allocation != nil && len(claim.Status.ReservedFor) == 1 && isReservedFor(claim, pod)
}

// awaitsAllocation reports whether another scheduler's pod has been seen bound before its claim has been seen allocated.
func (n *Neighbours) awaitsAllocation(pod *corev1.Pod, seen Seen) bool {
	return mayUseDevices(pod) && slices.ContainsFunc(n.arrivals(pod, seen), func(other *corev1.Pod) bool {
		hasClaim := len(other.Spec.ResourceClaims) > 0 || other.Status.ExtendedResourceClaimStatus != nil
		return hasClaim && !n.scheduler.Schedules(other) &&
			!slices.ContainsFunc(n.claims(other), func(claim *resourcev1.ResourceClaim) bool { return isReservedFor(claim, other) })
	})
}

// checkDevices returns the claims that only this pod uses. It fails if another claim has one of their devices too.
func (n *Neighbours) checkDevices(pod *corev1.Pod) (own []*resourcev1.ResourceClaim, _ error) {
	all, ours := n.claims(pod), sets.New[device]()
	for _, claim := range all {
		if isOnlyFor(claim, pod) {
			own = append(own, claim)
			ours.Insert(exclusiveDevices(claim)...)
		}
	}
	if len(ours) > 0 && slices.ContainsFunc(all, func(claim *resourcev1.ResourceClaim) bool {
		return !isOnlyFor(claim, pod) && ours.HasAny(exclusiveDevices(claim)...)
	}) {
		return own, errors.New("another scheduler has given the pod's device to one of its own")
	}
	return own, nil
}

func exclusiveDevices(claim *resourcev1.ResourceClaim) (devices []device) {
	if claim.Status.Allocation == nil {
		return nil
	}
	for _, result := range claim.Status.Allocation.Devices.Results {
		if result.ShareID == nil && !ptr.Deref(result.AdminAccess, false) {
			devices = append(devices, device{result.Driver, result.Pool, result.Device})
		}
	}
	return devices
}

// giveBack frees the claims. DRA's Unreserve would leave them allocated, and the pod's next cycle would take the same devices.
func (n *Neighbours) giveBack(ctx context.Context, pod *corev1.Pod, own []*resourcev1.ResourceClaim) {
	client := n.handle.ClientSet().ResourceV1().ResourceClaims(pod.Namespace)
	for _, claim := range own {
		err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
			newest, err := client.Get(ctx, claim.Name, metav1.GetOptions{})
			if err == nil && isOnlyFor(newest, pod) {
				newest.Status = resourcev1.ResourceClaimStatus{}
				_, err = client.UpdateStatus(ctx, newest, metav1.UpdateOptions{})
			}
			return err
		})
		if err != nil {
			klog.FromContext(ctx).Error(err, "Could not give a device back. The pod's next try will", "claim", klog.KObj(claim))
			continue
		}
		_ = wait.PollUntilContextTimeout(ctx, poll, longestRace, true, func(context.Context) (bool, error) {
			cached, _ := n.handle.SharedDRAManager().ResourceClaims().Get(claim.Namespace, claim.Name)
			return cached == nil || !isOnlyFor(cached, pod), nil
		})
		freed := sets.New(exclusiveDevices(claim)...)
		for _, other := range n.claims(pod) {
			if !isOnlyFor(other, pod) && freed.HasAny(exclusiveDevices(other)...) {
				upstream.CountDevicesAgain(n.handle, other)
			}
		}
	}
}

// PutsOffAllocation reports whether a pod that we have placed should be retried later, so that another scheduler can allocate first.
// That is better than giving a device back: the other scheduler would then count the device as free, although its own pod has it.
func (n *Neighbours) PutsOffAllocation(assumed *corev1.Pod) bool {
	if !mayUseDevices(assumed) || !hasDRA() {
		return false
	}
	classes, _ := n.handle.SharedDRAManager().DeviceClasses().List()
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(classes) == 0 || n.caches.Pending(assumed) == nil || !n.isContested(assumed) {
		delete(n.putOff, assumed.UID)
		return false
	}
	n.putOff[assumed.UID] = cmp.Or(n.putOff[assumed.UID], time.Now())
	return time.Since(n.putOff[assumed.UID]) < longestRace
}
