//go:build !k8s134

package plugin

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"
)

// SignPod lets pods with the same needs share a batch. A signature that has
// gone stale does no harm: a batch only suggests a node, which is still filtered.
func (p *Plugin) SignPod(_ context.Context, pod *corev1.Pod) ([]fwk.SignFragment, *fwk.Status) {
	needed, err := p.resolver.Of(pod, p.tracker.Closed())
	if err != nil {
		return nil, fwk.NewStatus(fwk.Unschedulable, err.Error())
	}
	return []fwk.SignFragment{{Key: "daemongate.io/needs", Value: needed}}, nil
}
