//go:build k8s134

package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/events"
	staged "k8s.io/kube-scheduler/framework"
	fwk "k8s.io/kubernetes/pkg/scheduler/framework"
)

// These are the framework's own types.
//
//nolint:revive // The framework documents each.
type (
	Handle              = fwk.Handle
	Plugin              = fwk.Plugin
	WaitingPod          = fwk.WaitingPod
	NominatingInfo      = fwk.NominatingInfo
	PreFilterPlugin     = fwk.PreFilterPlugin
	PreFilterResult     = fwk.PreFilterResult
	PreFilterExtensions = fwk.PreFilterExtensions
	PostFilterResult    = fwk.PostFilterResult
	NodeToStatusReader  = fwk.NodeToStatusReader
)

// WholePlugin lists every extension point that the plugin implements, for a compile-time check. Under multiPoint,
// the framework silently leaves out a method whose signature has changed.
type WholePlugin interface {
	fwk.EnqueueExtensions
	fwk.PreFilterPlugin
	fwk.FilterPlugin
	fwk.PostFilterPlugin
	fwk.ReservePlugin
	fwk.PermitPlugin
	fwk.PreBindPlugin
	fwk.PostBindPlugin
}

// AffinityTerms returns the pod's required pod affinity terms.
func AffinityTerms(pod *corev1.Pod) []corev1.PodAffinityTerm {
	return fwk.GetPodAffinityTerms(pod.Spec.Affinity)
}

// AntiAffinityTerms returns the pod's required pod anti-affinity terms.
func AntiAffinityTerms(pod *corev1.Pod) []corev1.PodAffinityTerm {
	return fwk.GetPodAntiAffinityTerms(pod.Spec.Affinity)
}

// AlwaysPreBind is embedded by a plugin whose PreBind runs for every pod.
type AlwaysPreBind struct{}

// PreBindPreFlight never says to skip.
func (AlwaysPreBind) PreBindPreFlight(context.Context, staged.CycleState, *corev1.Pod, string) *staged.Status {
	return nil
}

// Redirected wraps a profile for the scheduler's failure handler, so that the pod's new condition goes to Write and not to
// the API server. If Write is nil, the condition and the event are both dropped.
type Redirected struct {
	fwk.Framework
	Write func(*corev1.Pod, *corev1.PodCondition)
}

// EventRecorder implements the framework's Handle.
func (r Redirected) EventRecorder() events.EventRecorder {
	if r.Write == nil {
		return &events.FakeRecorder{}
	}
	return r.Framework.EventRecorder()
}

// APICacher implements the framework's Handle.
func (r Redirected) APICacher() fwk.APICacher { return redirectedCalls{write: r.Write} }

type redirectedCalls struct {
	fwk.APICacher
	write func(*corev1.Pod, *corev1.PodCondition)
}

func (c redirectedCalls) PatchPodStatus(pod *corev1.Pod, condition *corev1.PodCondition, _ *fwk.NominatingInfo) (<-chan error, error) {
	if c.write != nil {
		c.write(pod, condition)
	}
	return nil, nil
}
