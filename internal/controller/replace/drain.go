package replace

import (
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/utils/ptr"

	"github.com/daemongate/daemongate/internal/controller/view"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/stuck"
)

// checkDrain returns why the workload pods on a stuck node must stay there, or nil. They may be drained only if
// Pending pods wait for the node's stuck agents, and each drained pod will be recreated and can run elsewhere.
func (r *replacer) checkDrain(ctx context.Context, n node) *stuck.Obstacle {
	cached := r.cluster.Pods(n.Name)
	if count := stuck.Workloads(cached); count > 0 && len(r.cluster.Demand(ctx).Waiting(n.Node, stuck.Agents(n.verdicts), view.TheseAgents)) == 0 {
		return &stuck.Obstacle{Reason: stuck.Serving, Detail: fmt.Sprintf("it runs %d workload pod(s), and no pod is stranded for it", count)}
	}
	// The cache trims bound pods, and can be behind, so read them from the API server.
	pods, err := r.client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{
		FieldSelector: "spec.nodeName=" + n.Name + ",status.phase!=Succeeded,status.phase!=Failed",
	})
	if err != nil {
		return failure(err)
	}
	if isBehind(cached, pods.Items) {
		return &stuck.Obstacle{Reason: "Waiting", Detail: "its pods have just changed"}
	}
	byNamespace := map[string][]*corev1.Pod{}
	for i := range pods.Items {
		pod := &pods.Items[i]
		if stuck.BelongsToNode(pod) || pod.DeletionTimestamp != nil {
			continue
		}
		if why := whyItStays(pod, r.cluster.Volumes(pod)); why != "" {
			return &stuck.Obstacle{Reason: stuck.Serving, Detail: fmt.Sprintf("its pod %s/%s %s", pod.Namespace, pod.Name, why)}
		}
		byNamespace[pod.Namespace] = append(byNamespace[pod.Namespace], pod)
	}
	for _, namespace := range slices.Sorted(maps.Keys(byNamespace)) {
		budgets, err := r.client.PolicyV1().PodDisruptionBudgets(namespace).List(ctx, metav1.ListOptions{})
		if err != nil {
			return failure(err)
		}
		if budget := firstExceeded(budgets.Items, byNamespace[namespace]); budget != "" {
			return &stuck.Obstacle{Reason: "BlockedByBudget", Detail: "PodDisruptionBudget " + namespace + "/" + budget + " allows no eviction"}
		}
	}
	return nil
}

// isBehind reports whether a pod has come to the node, or a DaemonSet's pod has turned Ready, and the cache does not show it yet.
func isBehind(cached []*corev1.Pod, live []corev1.Pod) bool {
	return slices.ContainsFunc(live, func(pod corev1.Pod) bool {
		i := slices.IndexFunc(cached, func(known *corev1.Pod) bool { return known.UID == pod.UID })
		return i < 0 || (needs.DaemonSetOf(&pod) != nil && podutil.IsPodReady(&pod) && !podutil.IsPodReady(cached[i]))
	})
}

// whyItStays returns why the pod would not be made again elsewhere, or "". volumes are those bound to its claims.
func whyItStays(pod *corev1.Pod, volumes []*corev1.PersistentVolume) string {
	namesNode := func(selector *corev1.NodeSelector) bool {
		return selector != nil && slices.ContainsFunc(selector.NodeSelectorTerms, func(term corev1.NodeSelectorTerm) bool {
			return slices.ContainsFunc(slices.Concat(term.MatchExpressions, term.MatchFields), func(r corev1.NodeSelectorRequirement) bool {
				return r.Operator == corev1.NodeSelectorOpIn && (r.Key == corev1.LabelHostname || slices.Contains(r.Values, pod.Spec.NodeName))
			})
		})
	}
	affinity := ptr.Deref(ptr.Deref(pod.Spec.Affinity, corev1.Affinity{}).NodeAffinity, corev1.NodeAffinity{})
	switch owner := metav1.GetControllerOfNoCopy(pod); {
	case owner == nil || !slices.Contains([]string{"apps/v1 ReplicaSet", "apps/v1 StatefulSet", "v1 ReplicationController"}, owner.APIVersion+" "+owner.Kind):
		return "has no ReplicaSet or StatefulSet, so an eviction could lose it, or fail its job"
	case pod.Spec.NodeSelector[corev1.LabelHostname] != "" || namesNode(affinity.RequiredDuringSchedulingIgnoredDuringExecution):
		return "selects that very node"
	case slices.ContainsFunc(volumes, func(v *corev1.PersistentVolume) bool {
		return v.Spec.NodeAffinity != nil && namesNode(v.Spec.NodeAffinity.Required)
	}):
		return "has a volume on that node"
	}
	return ""
}

// firstExceeded returns the name of a budget that covers one of the pods and allows no eviction, or "".
// A budget that allows one eviction is no obstacle, since the drain evicts its pods in turn.
func firstExceeded(budgets []policyv1.PodDisruptionBudget, pods []*corev1.Pod) string {
	for i := range budgets {
		selector, err := metav1.LabelSelectorAsSelector(budgets[i].Spec.Selector)
		covers := func(pod *corev1.Pod) bool { return err != nil || selector.Matches(labels.Set(pod.Labels)) }
		if budgets[i].Status.DisruptionsAllowed == 0 && slices.ContainsFunc(pods, covers) {
			return budgets[i].Name
		}
	}
	return ""
}
