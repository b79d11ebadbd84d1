package repair

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"

	"github.com/daemongate/daemongate/internal/install"
	"github.com/daemongate/daemongate/internal/kube"
)

// exemption returns why a pod of this kind is never evicted, or zero.
func (r *repairer) exemption(pod *corev1.Pod, certainlyNeedsAgent bool) decision {
	switch owner := metav1.GetControllerOfNoCopy(pod); {
	case !certainlyNeedsAgent:
		return decision{"NoProof", "it is not certain that it needs the agent"}
	case owner == nil || owner.APIVersion != "apps/v1" || !slices.Contains([]string{"ReplicaSet", "StatefulSet", "DaemonSet"}, owner.Kind):
		return decision{"Exempt", "an eviction could lose it, or fail its job"}
	case r.cluster.IsAgent(pod):
		return decision{"Exempt", "it is an agent itself"}
	}
	return decision{}
}

// blockerFromAPI returns why the pod may not be evicted at present, or zero. It reads the newest objects from the API server.
func (r *repairer) blockerFromAPI(ctx context.Context, pod *corev1.Pod) decision {
	const doNotDisrupt, safeToEvict = "karpenter.sh/do-not-disrupt", "cluster-autoscaler.kubernetes.io/safe-to-evict"
	if value, set := pod.Annotations[doNotDisrupt]; set && value != "false" {
		return decision{protected, "it has the annotation " + doNotDisrupt}
	}
	if pod.Annotations[safeToEvict] == "false" {
		return decision{protected, "it has the annotation " + safeToEvict + "=false"}
	}
	return r.checkReplacement(ctx, pod)
}

// checkReplacement returns why the pod would get no gated replacement, or zero if it would get one.
func (r *repairer) checkReplacement(ctx context.Context, pod *corev1.Pod) decision {
	ungated := func(why string) decision { return decision{notGated, "its replacement would not be gated: " + why} }
	ref := metav1.GetControllerOfNoCopy(pod)
	if ref == nil {
		return ungated("it has lost its owner")
	}
	owner, err := kube.GetJSON[struct {
		Metadata metav1.ObjectMeta
		Spec     struct{ Template corev1.PodTemplateSpec }
	}](ctx, r.client, fmt.Sprintf("/apis/apps/v1/namespaces/%s/%ss/%s", pod.Namespace, strings.ToLower(ref.Kind), ref.Name))
	if err != nil {
		return failure(err)
	}
	if owner == nil || owner.Metadata.UID != ref.UID || owner.Metadata.DeletionTimestamp != nil {
		return ungated("its " + ref.Kind + " is gone")
	}
	rules, err := r.routing()
	if err != nil {
		return failure(err)
	}
	next := &corev1.Pod{ObjectMeta: owner.Spec.Template.ObjectMeta, Spec: owner.Spec.Template.Spec}
	next.Namespace, next.OwnerReferences = pod.Namespace, pod.OwnerReferences
	namespace := r.cluster.Namespace(pod.Namespace)
	if namespace == nil || next.Spec.NodeName != "" {
		return ungated("it would pass by the scheduler")
	}
	if scheduler, _ := rules.SchedulerOf(next, namespace); !r.cluster.Gates(scheduler) {
		return ungated("it would go to " + scheduler)
	}
	if !r.schedulerRuns(ctx) {
		return ungated("daemongate is not running")
	}
	return decision{}
}

// schedulerRuns reports whether a replica of the scheduler leads. Without leader election it assumes so.
func (r *repairer) schedulerRuns(ctx context.Context) bool {
	if !ptr.Deref(r.election.LeaderElect, true) {
		return true
	}
	name := types.NamespacedName{Namespace: cmp.Or(r.election.ResourceNamespace, metav1.NamespaceSystem), Name: r.election.ResourceName}
	lease, _ := install.CurrentLease(ctx, r.client, clock.RealClock{}, name, r.election.RetryPeriod.Duration)
	return lease != nil
}
