package agentreadiness

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/daemongate/daemongate/pkg/policy"
	"github.com/daemongate/daemongate/pkg/readiness"
)

// permitMargin puts the framework's timeout, which names no agent, behind ours.
const permitMargin = 2 * maxExpiryDelay

// check judges a pod and a node. It starts from the newest objects,
// whatever PreFilter saw or skipped. The error is a fault in the pod's annotations.
func (p *plugin) check(pod *corev1.Pod, nodeName string) (readiness.Access, []readiness.Verdict, error) {
	node := cmp.Or(p.cluster.node(nodeName), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodeName}})
	closed, caughtUp := p.tracker.CaughtUp(node)
	return p.judge(pod, node, closed, caughtUp)
}

// checkCaches is check, but also finds a failure that is still in the tracker's backlog.
func (p *plugin) checkCaches(pod *corev1.Pod, nodeName string) (readiness.Access, []readiness.Verdict, error) {
	if p.tracker.Overtaken(nodeName, p.cluster) {
		return p.judge(pod, nil, p.tracker.Installed(), false)
	}
	return p.check(pod, nodeName)
}

// judge reads node only if the tracker has caught up with it.
func (p *plugin) judge(pod *corev1.Pod, node *corev1.Node, closed policy.Set, caughtUp bool) (readiness.Access, []readiness.Verdict, error) {
	needed, err := p.resolver.Of(p.cluster.newest(pod), closed)
	switch {
	case err != nil:
		return readiness.Closed, nil, err
	case needed.None():
		return readiness.Open, nil, nil
	case !caughtUp:
		return readiness.Closed, p.tracker.Unknown(needed), nil
	}
	blockers := p.tracker.Blockers(node, needed)
	return readiness.AccessOf(blockers), blockers, nil
}

func refusal(blockers []readiness.Verdict, err error) *fwk.Status {
	if err != nil {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, err.Error())
	}
	return rejection(blockers)
}

// Reserve notes the room that the pod takes until its binding is seen.
func (p *plugin) Reserve(_ context.Context, _ fwk.CycleState, pod *corev1.Pod, nodeName string) *fwk.Status {
	if !p.policy.Audit {
		p.ledger.reserve(pod, nodeName)
	}
	return nil
}

// Unreserve is the one callback common to a timeout, a preemption and a deletion.
// The framework would park the pod for up to five minutes.
func (p *plugin) Unreserve(_ context.Context, _ fwk.CycleState, pod *corev1.Pod, _ string) {
	if p.ledger.unreserve(pod) {
		p.activate(pod)
	}
}

// Permit lets the pod through, holds it on a warming node, or rejects it.
func (p *plugin) Permit(_ context.Context, state fwk.CycleState, pod *corev1.Pod, nodeName string) (*fwk.Status, time.Duration) {
	s := readState(state)
	switch {
	case s == nil:
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, notEnabled), 0
	case p.policy.Audit:
		return nil, 0
	}
	access, blockers, err := p.check(pod, nodeName)
	switch {
	case access == readiness.Open:
		return nil, 0
	case access == readiness.LastResort && (s.token == finalPass || s.best == readiness.LastResort):
		s.lastResort = true
		p.ledger.markLastResort(pod.UID)
		return nil, 0
	case access == readiness.Holdable && s.token != noToken && s.floor == readiness.Holdable:
		if p.hold(s.pass, pod, nodeName, blockers) {
			// When a hold ends, the queue goes through the events since it began until one
			// says to try the pod again. This is that event, and makes it the first.
			p.activate(pod)
			// The state lives as long as the hold, and these grow with the number of warming nodes.
			s.nodes, s.suspects = nil, nil
			return fwk.NewStatus(fwk.Wait), p.policy.HoldTimeout + permitMargin
		}
	}
	p.ledger.markRefused(pod.UID)
	return refusal(blockers, err), 0
}

func (p *plugin) hold(s *pass, assumed *corev1.Pod, nodeName string, blockers []readiness.Verdict) bool {
	// The node as the filters saw it: a taint that came since has not been accepted.
	filtered, err := p.handle.SnapshotSharedLister().NodeInfos().Get(nodeName)
	pod := p.cluster.pending(assumed)
	if pod == nil || err != nil {
		return false
	}
	// Every agent, since one that is ready everywhere now may not stay so.
	needed, err := p.resolver.Of(pod, p.policy.All())
	if err != nil {
		return false
	}
	now := p.clock.Now()
	return p.ledger.hold(pod, needed, s, &hold{
		node:    filtered.Node(),
		agent:   blockers[0].Agent,
		started: now,
		ends:    now.Add(p.policy.HoldTimeout),
		events:  p.events.Load(),
	})
}

// PreBind checks once more, after whatever time the hold and other plugins took.
func (p *plugin) PreBind(ctx context.Context, state fwk.CycleState, pod *corev1.Pod, nodeName string) *fwk.Status {
	s := readState(state)
	if s == nil {
		return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, notEnabled)
	}
	if err := p.lease.Wait(ctx); err != nil {
		return fwk.AsStatus(err)
	}
	if !p.policy.Audit {
		if err := p.watches.Wait(ctx); err != nil {
			return refusal(nil, err)
		}
	}
	access, blockers, err := p.checkCaches(pod, nodeName)
	if access != readiness.Open && !p.policy.Audit && (access != readiness.LastResort || !s.lastResort) {
		return refusal(blockers, err)
	}
	s.unready, s.fault = blockers, err
	return nil
}

// PostBind reports a bind to a node that was not ready, now that it has happened.
func (p *plugin) PostBind(_ context.Context, state fwk.CycleState, pod *corev1.Pod, nodeName string) {
	if s := readState(state); s != nil && (len(s.unready) > 0 || s.fault != nil) {
		p.reporter.unreadyBind(pod, nodeName, s.unready, s.fault)
	}
}
