package inquiry

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	v1helper "k8s.io/kubernetes/pkg/apis/core/v1/helper"

	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/room/fit"
	"github.com/daemongate/daemongate/internal/taints"
)

// couldUse returns a test of whether the Pending pod could run on a node, whatever its taints, once that is empty and its agents are ready.
func (q *Inquiry) couldUse() func(*corev1.Node) bool {
	selects, volumes := taints.SuitsOnceUp(q.Pod, func(string) bool { return true }), q.cluster.Resolver.VolumeAffinities(q.Pod)
	requests := resourcehelper.PodRequests(q.Pod, resourcehelper.PodResourcesOptions{})
	return func(node *corev1.Node) bool {
		if (q.provisionedFor != "" && q.provisionedFor != node.Name) || !selects(node) || !fit.MatchesAll(volumes, node) {
			return false
		}
		for name, wanted := range requests {
			has := node.Status.Allocatable[name]
			switch {
			case len(node.Status.Allocatable) == 0 || has.Cmp(wanted) >= 0:
			case !has.IsZero() || !v1helper.IsExtendedResourceName(name) || !q.mayGetDevices(node):
				return false
			}
		}
		return true
	}
}

// mayGetDevices reports whether a node that lacks an extended resource may yet get it: from a device plugin that runs there, or an agent other than the CNI.
func (q *Inquiry) mayGetDevices(node *corev1.Node) bool {
	return q.cluster.Tracker.RunsDevicePlugin(node) || slices.ContainsFunc(q.cluster.blockers(node, q.cluster.Visible(q.Needs)), func(v readiness.Verdict) bool {
		namespace, name, _ := strings.Cut(v.DaemonSet, "/")
		ds, err := q.cluster.Resolver.DaemonSets.DaemonSets(namespace).Get(name)
		return v.Runs && (err != nil || !policy.IsCNI(ds)) && v.Cause != readiness.NodeNotReady
	})
}
