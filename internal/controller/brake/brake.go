// Package brake keeps Karpenter from draining pods towards a node whose agents are not ready. Karpenter may not mark such a node
// initialized, which is its cue to drain the old one. Nor may it begin to drain a node whose pods would fit a closed node.
//
// The chart's ValidatingAdmissionPolicy refuses those writes. It reads two conditions on each Ready controller pod: one lists the
// cleared nodes, which may be marked initialized, and the other the kept nodes, which may not be drained.
package brake

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/klog/v2"

	"github.com/daemongate/daemongate/internal/controller/view"
)

// These must match the policy in manifests/chart/templates/brake.yaml.
const (
	clearedCondition, keptCondition = "daemongate.io/ClearedNodes", "daemongate.io/KeptNodes"
	everyNode                       = "*;"
	// Most of a cluster's nodes may be kept, so that list has only the start of each UID.
	uidPrefix = 8
)

// period is how often the lists are checked, and so also bounds the rate of writes.
const period = 200 * time.Millisecond

var (
	// Karpenter labels a node as registered before it tries to label it as initialized.
	uninitialized, _ = labels.Parse("karpenter.sh/registered,!karpenter.sh/initialized")
	initialized, _   = labels.Parse("karpenter.sh/initialized")
)

// Brake publishes one replica's lists.
type Brake struct {
	client  kubernetes.Interface
	cluster *view.View
	self    types.NamespacedName
	// published is what the pod's conditions have, or nil while that is not known.
	published atomic.Pointer[lists]
}

// lists are the messages of the two conditions. Each entry ends with a semicolon.
type lists struct{ cleared, kept string }

// New returns a Brake that writes to the status of the pod self.
func New(client kubernetes.Interface, cluster *view.View, self types.NamespacedName) *Brake {
	legacyregistry.MustRegister(brakedNodes, keptNodes, longestBrake)
	return &Brake{client: client, cluster: cluster, self: self}
}

// Check fails while the pod's conditions may be out of date. The policy ignores a replica that is not Ready.
func (b *Brake) Check() error {
	if b.published.Load() == nil {
		return errors.New("the cleared nodes could not be written to this pod's status")
	}
	return nil
}

// Run keeps the pod's conditions up to date until ctx ends.
func (b *Brake) Run(ctx context.Context) {
	var kept string
	var keptAt time.Time
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		// The list of kept nodes costs more, so it is refreshed less often. That is safe, since Karpenter takes 15 s to confirm a drain.
		if time.Since(keptAt) > reportPeriod {
			kept, keptAt = listOf(b.drains(ctx).kept, uidPrefix), time.Now()
		}
		now := lists{b.clearedNodes(ctx), kept}
		if last := b.published.Load(); last != nil && *last == now {
			return
		}
		if err := b.publish(ctx, now); err != nil {
			klog.ErrorS(err, "Could not write the cleared nodes", "pod", b.self)
			b.published.Store(nil)
			return
		}
		b.published.Store(&now)
	}, period)
}

// clearedNodes lists the nodes that Karpenter may mark initialized. Those that are initialized are left out, which keeps the list short.
func (b *Brake) clearedNodes(ctx context.Context) string {
	if !b.cluster.Demand(ctx).Exists() {
		// No pod needs an agent, so clear every node, including those that this replica has not seen yet.
		return everyNode
	}
	var cleared []*corev1.Node
	rules := b.rules()
	for _, node := range b.cluster.Nodes(uninitialized) {
		if _, judged := b.cluster.Verdicts(node); !judged {
			// The Tracker is a moment behind the cache, and the node's last answer stands.
			if last := b.published.Load(); last != nil && strings.Contains(last.cleared, string(node.UID)) {
				cleared = append(cleared, node)
			}
		} else if rules.firstBraking(node, b.cluster.Demand(ctx).Blockers(node, view.Pool)) < 0 {
			cleared = append(cleared, node)
		}
	}
	return listOf(cleared, math.MaxInt)
}

func listOf(nodes []*corev1.Node, uidLength int) string {
	entries := make([]string, len(nodes))
	for i, node := range nodes {
		entries[i] = string(node.UID[:min(uidLength, len(node.UID))]) + ";"
	}
	slices.Sort(entries)
	return strings.Join(entries, "")
}

func (b *Brake) publish(ctx context.Context, l lists) error {
	condition := func(name corev1.PodConditionType, message string) *corev1apply.PodConditionApplyConfiguration {
		return corev1apply.PodCondition().WithType(name).WithStatus(corev1.ConditionTrue).WithMessage(message)
	}
	status := corev1apply.PodStatus().WithConditions(condition(clearedCondition, l.cleared), condition(keptCondition, l.kept))
	patch, err := json.Marshal(new(corev1apply.PodApplyConfiguration).WithStatus(status))
	if err != nil {
		return err
	}
	_, err = b.client.CoreV1().Pods(b.self.Namespace).Patch(ctx, b.self.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	return err
}
