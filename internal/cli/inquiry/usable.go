package inquiry

import (
	"context"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	resourcehelper "k8s.io/component-helpers/resource"
	v1helper "k8s.io/kubernetes/pkg/apis/core/v1/helper"
	"k8s.io/utils/ptr"

	"github.com/daemongate/daemongate/internal/config/presets"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/room/fit"
	"github.com/daemongate/daemongate/internal/taints"
)

// couldUse returns a test of whether the Pending pod could run on a node, if the node were empty and untainted, and its agents ready.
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
			case len(node.Status.Allocatable) == 0 || has.Cmp(wanted) >= 0 || q.cluster.draResources.Has(name):
			case !has.IsZero() || !v1helper.IsExtendedResourceName(name) || !q.mayGetDevices(node):
				return false
			}
		}
		return true
	}
}

// mayGetDevices reports whether a node that lacks an extended resource may yet get it: from a device plugin that runs there,
// or from an unready agent that could bring one.
func (q *Inquiry) mayGetDevices(node *corev1.Node) bool {
	return q.cluster.Tracker.RunsDevicePlugin(node) || slices.ContainsFunc(q.cluster.blockers(node, q.cluster.Visible(q.Needs)), func(v readiness.Verdict) bool {
		namespace, name, _ := strings.Cut(v.DaemonSet, "/")
		ds, err := q.cluster.Resolver.DaemonSets.DaemonSets(namespace).Get(name)
		return v.Runs && (err != nil || mayBringDevices(ds)) && v.Cause != readiness.NodeNotReady
	})
}

func mayBringDevices(ds *appsv1.DaemonSet) bool {
	if preset := policy.PresetOf(ds); preset != nil {
		return presets.BringsDevices(preset.Name)
	}
	return !policy.IsCNI(ds) && !kube.IsCSINodePlugin(&ds.Spec.Template.Spec)
}

// readDRAResources returns the extended resources that DRA provides, and that no Node therefore lists.
// It returns none if the DeviceClasses cannot be read.
func readDRAResources(ctx context.Context, client kubernetes.Interface) sets.Set[corev1.ResourceName] {
	names := sets.New[corev1.ResourceName]()
	if classes, err := client.ResourceV1().DeviceClasses().List(ctx, metav1.ListOptions{}); err == nil {
		for _, class := range classes.Items {
			implicit := resourcev1.ResourceDeviceClassPrefix + class.Name
			names.Insert(corev1.ResourceName(implicit), corev1.ResourceName(ptr.Deref(class.Spec.ExtendedResourceName, implicit)))
		}
	}
	return names
}
