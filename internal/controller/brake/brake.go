// Package brake keeps Karpenter from marking a node initialized, and so from draining
// the node that it replaces, before the new one's agents are ready.
//
// The chart's ValidatingAdmissionPolicy does the refusing. It reads a condition of each
// Ready controller pod, in which that replica lists the nodes that it has cleared.
package brake

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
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
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/klog/v2"

	"github.com/daemongate/daemongate/internal/controller/feature"
	"github.com/daemongate/daemongate/internal/controller/view"
)

const (
	// The policy in manifests/chart/templates/brake.yaml knows this name.
	conditionType = "daemongate.io/ClearedNodes"
	// period also bounds the rate of writes.
	period = 500 * time.Millisecond
)

// Karpenter labels a node as registered before it tries to label it as initialized.
var uninitialized, _ = labels.Parse("karpenter.sh/registered,!karpenter.sh/initialized")

var brakedNodes = metrics.NewGauge(&metrics.GaugeOpts{
	Name: "daemongate_controller_braked_nodes",
	Help: "Nodes that Karpenter may not mark initialized yet.",
})

// Brake publishes the nodes that one replica has cleared.
type Brake struct {
	client  kubernetes.Interface
	cluster *view.View
	self    types.NamespacedName
	// published is the list that the pod's condition has, or nil while that is not known.
	published atomic.Pointer[string]
}

// New returns a Brake that writes to the status of the pod self.
func New(client kubernetes.Interface, cluster *view.View, self types.NamespacedName) *Brake {
	legacyregistry.MustRegister(brakedNodes)
	return &Brake{client: client, cluster: cluster, self: self}
}

// Check fails while the pod's condition may be out of date. The policy ignores a replica that is not Ready.
func (b *Brake) Check() error {
	if b.published.Load() == nil {
		return errors.New("the cleared nodes could not be written to this pod's status")
	}
	return nil
}

// Run keeps the pod's condition up to date until ctx ends.
func (b *Brake) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		list := b.clearedNodes()
		if last := b.published.Load(); last != nil && *last == list {
			return
		}
		if err := b.publish(ctx, list); err != nil {
			klog.ErrorS(err, "Could not write the cleared nodes", "pod", b.self)
			b.published.Store(nil)
			return
		}
		b.published.Store(&list)
	}, period)
}

// clearedNodes lists the nodes that Karpenter may mark initialized, each as "UID@resourceVersion;". Karpenter acts on a change at once, so
// a verdict on a node's previous version must not count. Initialized nodes are left out, which keeps the list short.
func (b *Brake) clearedNodes() string {
	var cleared []string
	rules := b.rules()
	for _, node := range b.cluster.Nodes(uninitialized) {
		if verdicts, judged := b.cluster.Verdicts(node); judged && rules.firstBraking(node, verdicts) < 0 {
			cleared = append(cleared, string(node.UID)+"@"+node.ResourceVersion+";")
		}
	}
	slices.Sort(cleared)
	return strings.Join(cleared, "")
}

func (b *Brake) publish(ctx context.Context, list string) error {
	condition := corev1apply.PodCondition().WithType(conditionType).WithStatus(corev1.ConditionTrue).WithMessage(list)
	patch, err := json.Marshal(new(corev1apply.PodApplyConfiguration).WithStatus(corev1apply.PodStatus().WithConditions(condition)))
	if err != nil {
		return err
	}
	_, err = b.client.CoreV1().Pods(b.self.Namespace).Patch(ctx, b.self.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
	return err
}

// Feature returns the leader's part of the brake, which counts the braked nodes and gives each one event.
func (b *Brake) Feature() feature.Feature {
	return feature.Feature{Name: "brake", Period: period, Look: b.look}
}

func (b *Brake) look(context.Context) (braked []feature.Decision) {
	rules := b.rules()
	for _, node := range b.cluster.Nodes(uninitialized) {
		verdicts, _ := b.cluster.Verdicts(node)
		if first := rules.firstBraking(node, verdicts); first >= 0 {
			braked = append(braked, feature.Decision{
				Object: node, Outcome: "Brake", EventType: corev1.EventTypeNormal, Reason: "InitializationBraked",
				Note: fmt.Sprintf("Karpenter may not mark this node initialized while %s", verdicts[first]),
			})
		}
	}
	brakedNodes.Set(float64(len(braked)))
	return braked
}
