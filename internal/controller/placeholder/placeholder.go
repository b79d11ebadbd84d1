// Package placeholder keeps Cluster Autoscaler from counting on a closed node, with a pod that makes the node look full.
// docs/tasks/cluster-autoscaler.md has the rules.
package placeholder

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/klog/v2"
	corehelper "k8s.io/kubernetes/pkg/apis/core/v1/helper"

	"github.com/daemongate/daemongate/internal/controller/feature"
	"github.com/daemongate/daemongate/internal/controller/view"
	"github.com/daemongate/daemongate/internal/install/autoscaler"
	"github.com/daemongate/daemongate/internal/install/placeholders"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/stuck"
)

const (
	// period is shorter than the 2 s for which the autoscaler ignores a new pod. So a placeholder shrinks to leave room for the pod in time.
	period = 500 * time.Millisecond
	// maxWrites limits the placeholders that one look writes, so that the next look is not late.
	maxWrites = 20
	// restAfterFailure pauses writes after one fails. Whatever refuses one placeholder, such as a policy engine, usually refuses all.
	restAfterFailure = 2 * time.Second
)

type keeper struct {
	cluster   *view.View
	client    kubernetes.Interface
	statuses  func() corelisters.ConfigMapLister
	namespace string
	lifts     lifts
	failure   error
	failedAt  time.Time
	// published are the decisions that the ConfigMap has, or nil while that is not known.
	published map[string]string
}

// New returns the feature. namespace is the controller's own.
func New(ctx context.Context, cluster *view.View, client kubernetes.Interface, namespace string) feature.Feature {
	legacyregistry.MustRegister(decidedNodes, haltedGroups)
	k := &keeper{cluster: cluster, client: client, namespace: namespace}
	// The watch starts in the first look, so that waiting for its cache delays no other feature.
	k.statuses = sync.OnceValue(func() corelisters.ConfigMapLister { return cluster.WatchConfigMaps(ctx, autoscaler.Selector) })
	return feature.Feature{Name: "placeholders", Period: period, Look: k.look}
}

// plan is the decision on one closed node.
type plan struct {
	node
	decision placeholders.Decision
	err      error
}

func (k *keeper) look(ctx context.Context) []feature.Decision {
	plans := k.plan(ctx)
	existing := map[string]*corev1.Pod{}
	for _, pod := range k.cluster.Pods("") {
		if pod.Namespace == placeholders.Namespace {
			existing[pod.Name] = pod
		}
	}
	writes := 0
	for i := range plans {
		want := k.placeholderFor(plans[i])
		if want == nil {
			continue
		}
		have := existing[want.Name]
		delete(existing, want.Name)
		switch {
		case have != nil && placeholders.Same(have, want) && have.Status.NominatedNodeName != "":
		case time.Since(k.failedAt) < restAfterFailure:
			plans[i].err = k.failure
		case writes < maxWrites:
			writes++
			if plans[i].err = k.write(ctx, have, want, plans[i].Name); plans[i].err != nil {
				k.failure, k.failedAt = plans[i].err, time.Now()
			}
		}
	}
	for _, pod := range existing {
		if err := placeholders.Delete(ctx, k.client, pod); err != nil {
			klog.ErrorS(err, "Could not delete a placeholder", "pod", klog.KObj(pod))
		}
	}
	return k.report(ctx, plans)
}

// plan returns a plan for each closed node, or none if no Cluster Autoscaler runs.
func (k *keeper) plan(ctx context.Context) (plans []plan) {
	configMaps, _ := k.statuses().List(labels.Everything())
	status := autoscaler.Find(configMaps, time.Now())
	if status == nil {
		return nil
	}
	k.lifts.beginLook(status.Updated)
	groups, sizes := k.groups(ctx)
	for name, group := range groups {
		mayShrink := sync.OnceValue(func() bool { return status.MayShrink(sizes[name]) })
		for i, decision := range decide(group) {
			if n := group[i]; n.isStuck() && n.isEmpty && len(n.waiting) == 0 && stuck.Protection(n.Annotations) == "" && mayShrink() && k.lifts.try(n.Node) {
				decision = placeholders.Lifted
			}
			if decision != "" {
				plans = append(plans, plan{node: group[i], decision: decision})
			}
		}
	}
	// A node whose write keeps failing must not always come before the others.
	rand.Shuffle(len(plans), func(i, j int) { plans[i], plans[j] = plans[j], plans[i] })
	return plans
}

// groups returns the nodes that the autoscaler takes for usable, oldest first, and the number of all nodes in each group.
func (k *keeper) groups(ctx context.Context) (groups map[string][]node, sizes map[string]int) {
	groups, sizes = map[string][]node{}, map[string]int{}
	demand := k.cluster.Demand(ctx)
	for _, object := range k.cluster.Nodes(labels.Everything()) {
		name := kube.PoolOf(object)
		sizes[name]++
		if object.Labels[view.PoolLabel] != "" || kube.NodeReadyCondition(object).Status != corev1.ConditionTrue ||
			object.Spec.Unschedulable || view.IsLeaving(object) || k.cluster.HasStartupTaint(object) {
			continue
		}
		n := node{Node: object, blockers: view.Closing(demand.Blockers(object, view.Cluster))}
		if len(n.blockers) > 0 {
			n.waiting, n.hasServed = demand.Waiting(object, n.blockers, view.AnyAgent), len(demand.Running(object, n.blockers)) > 0
			n.isEmpty, n.stuckAfter = stuck.Workloads(k.cluster.Pods(object.Name)) == 0, k.cluster.StuckAfterOf(n.blockers)
		}
		groups[name] = append(groups[name], n)
	}
	for _, group := range groups {
		slices.SortFunc(group, func(a, b node) int {
			// Timestamps have whole seconds. Of nodes that joined together, an open one counts as the newer.
			return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(min(len(b.blockers), 1), min(len(a.blockers), 1)), cmp.Compare(a.Name, b.Name))
		})
	}
	return groups, sizes
}

// placeholderFor returns the placeholder that the node should have, or nil for none.
func (k *keeper) placeholderFor(p plan) *corev1.Pod {
	switch p.decision {
	case placeholders.Lifted:
		return nil
	case placeholders.Full:
		// Request extended resources too, since the autoscaler measures a GPU node's utilization by its GPUs alone.
		all := p.Status.Allocatable.DeepCopy()
		maps.DeleteFunc(all, func(name corev1.ResourceName, _ resource.Quantity) bool {
			return name != corev1.ResourceCPU && name != corev1.ResourceMemory && !corehelper.IsExtendedResourceName(name)
		})
		return placeholders.New(k.namespace, p.Node, all, true)
	default:
		if left := roomLeft(k.cluster.Free(p.Node), p.waiting); left != nil {
			return placeholders.New(k.namespace, p.Node, left, false)
		}
		return nil
	}
}

// write replaces the placeholder have, which may be nil, with want. A pod cannot be created with a status, so a patch then nominates the node.
func (k *keeper) write(ctx context.Context, have, want *corev1.Pod, nodeName string) error {
	pods := k.client.CoreV1().Pods(placeholders.Namespace)
	if have != nil && !placeholders.Same(have, want) {
		if err := placeholders.Delete(ctx, k.client, have); err != nil {
			return err
		}
		have = nil
	}
	if have == nil {
		if _, err := pods.Create(ctx, want, metav1.CreateOptions{}); err != nil && !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
	// Before 1.36, Cluster Autoscaler counts a nominated pod only if it is marked unschedulable.
	patch := fmt.Appendf(nil, `{"status": {"nominatedNodeName": %q, "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}}`, nodeName)
	_, err := pods.Patch(ctx, want.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	return err
}
