package plugin

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
	schedulerconfig "k8s.io/kubernetes/pkg/scheduler/apis/config"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/rejection"
	"github.com/daemongate/daemongate/internal/room/fit"
	"github.com/daemongate/daemongate/internal/scheduler/upstream"
)

// PreBind checks the node again, since a hold or another plugin may have taken a while.
// The check is repeated whenever the client retries the binding.
func (p *Plugin) PreBind(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, nodeName string) (status *fwk.Status) {
	binding := read[*bindingState](state, bindingKey)
	if binding == nil {
		return unresolvable(notEnabled)
	}
	if binding.placement == nil {
		// The pod was held. Its placement begins only now, because no pod may count a held one.
		binding.placement = p.placements.begin(pod)
	}
	defer func() { p.placements.decide(binding.placement, !status.IsSuccess() || p.caches.Pending(pod) == nil) }()
	began := time.Now()
	p.neighbours.LetGoFirst(ctx, pod, binding.seen)
	if anyIsRefused(ctx, binding.counted) {
		return reject(rejection.Retry, "its affinity or spread counted a pod that could not be bound after all")
	}
	if p.restsOnOldCounts(pod, began) {
		return reject(rejection.Retry, "pods that its affinity or spread counts came or went while it was being placed")
	}
	// A retry's check writes to a copy of the state: it can run in another goroutine, for the request of an earlier pod of this name.
	unchecked := *binding
	binding.endGuard = p.guards.Bindings.Begin(pod, !p.isLastPreBind(), func(ctx context.Context) error { return p.mayBind(ctx, new(unchecked), pod, nodeName).AsError() })
	return p.mayBind(ctx, binding, pod, nodeName)
}

// isLastPreBind reports whether our PreBind runs last, as it does under our own command. Call it only once the profile is built.
func isLastPreBind(handle kube.Handle) bool {
	profile, listed := handle.(interface {
		ListPlugins() *schedulerconfig.Plugins
	})
	if !listed {
		return false
	}
	enabled := profile.ListPlugins().PreBind.Enabled
	return enabled[len(enabled)-1].Name == Name
}

func (p *Plugin) mayBind(ctx context.Context, binding *bindingState, pod *corev1.Pod, nodeName string) *fwk.Status {
	if err := p.host.Lease.Wait(ctx); err != nil {
		return fwk.AsStatus(err)
	}
	if !p.policy.Audit && !p.guards.Watches.Connected() {
		if err := p.guards.Watches.Wait(ctx); err != nil {
			return reject(rejection.WatchDown, err.Error())
		}
		// The cache that the node was chosen from can lack any pod, even one whose binding seemed to fail.
		if !p.stillFits(pod, binding.node) {
			return reject(rejection.Retry, "the pod may no longer fit: one of daemongate's watches was down while it was being placed")
		}
		// The Lease may have run out meanwhile.
		return p.mayBind(ctx, binding, pod, nodeName)
	}
	if newest := p.caches.Pending(pod); newest != nil && newest.Generation > pod.Generation && !p.policy.Audit && !fit.InGang(pod) {
		return reject(rejection.Retry, "the pod may no longer fit: its spec changed while it was being placed")
	}
	if !p.policy.Audit && p.hasLostAClaim(pod) {
		return reject(rejection.Retry, "another pod took its ReadWriteOncePod claim while it was being placed")
	}
	access, blockers, fault := p.profile.CheckFresh(pod, nodeName)
	if access < binding.minAccess {
		return refusal(blockers, fault)
	}
	if err := p.neighbours.Yield(ctx, pod, binding.seen); err != nil {
		return reject(rejection.OtherScheduler, err.Error())
	}
	binding.failedOpen = blockers
	binding.audited, binding.fault = p.profile.Audit(pod, nodeName)
	return nil
}

// restsOnOldCounts reports whether PreBind has kept the pod for over a second, in which its affinity or spread may have been broken.
// A pod with claims of its own goes ahead: its volume may have been made for this node, and it could then fit no other.
func (p *Plugin) restsOnOldCounts(pod *corev1.Pod, began time.Time) bool {
	return time.Since(began) > time.Second && !p.policy.Audit && !fit.OnlyRepels(pod) && !fit.InGang(pod) && !fit.HasOwnClaims(pod) &&
		p.board.CountedHaveMoved(pod, began)
}

// hasLostAClaim reports whether another pod uses a ReadWriteOncePod claim of this one. Like the scheduler, it skips a pod whose node is gone.
func (p *Plugin) hasLostAClaim(pod *corev1.Pod) bool {
	return slices.ContainsFunc(upstream.ExclusiveClaims(p.caches.Claims, pod), func(claim string) bool {
		return slices.ContainsFunc(p.caches.UsersOf(pod.Namespace, claim), func(other *corev1.Pod) bool {
			return other.UID != pod.UID && p.caches.Node(other.Spec.NodeName) != nil
		})
	})
}

// stillFits reports whether the pod may keep its node after a watch has reconnected, which saves a cycle. When in doubt it returns false.
func (p *Plugin) stillFits(pod *corev1.Pod, chosen *corev1.Node) bool {
	return chosen != nil && p.mayHold && !p.guards.Watches.Recovering() && p.board.StillFits(pod, chosen)
}

// PostBind reports a bind to a node that was not ready, now that it has happened.
func (p *Plugin) PostBind(_ context.Context, state fwk.CycleState, pod *corev1.Pod, nodeName string) {
	if binding := read[*bindingState](state, bindingKey); binding != nil {
		binding.endGuard()
		p.reporter.FailedOpen(pod, nodeName, binding.failedOpen)
		p.reporter.Skipped(pod, nodeName, p.profile.Skipped(pod, nodeName))
		p.reporter.WouldWait(pod, nodeName, binding.audited, binding.fault)
	}
}
