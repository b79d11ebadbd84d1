package plugin

import (
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	resourcehelper "k8s.io/component-helpers/resource"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"
	"k8s.io/utils/ptr"
)

// verdictLifetime limits how stale a reused message can be. It is long enough for a shape to come up again among a thousand others.
const verdictLifetime = 20 * time.Second

// verdicts caches the message of a failed cycle by the pod's shape: its requests, node selection, tolerations, priority and needs.
// Later pods of that shape that fit no node reuse it and skip the filters, since an autoscaler acts only once they are marked
// unschedulable. Only the scheduling cycle uses the cache.
type verdicts struct {
	since   time.Time
	epoch   uint64
	reasons map[string]string
}

// shapeOnly are the filters that go by a pod's shape alone.
var shapeOnly = sets.New(names.NodeResourcesFit, names.NodeAffinity, names.TaintToleration, names.NodeUnschedulable)

func (v *verdicts) expire(c *cycle) {
	if v.epoch != c.Epoch || time.Since(v.since) > verdictLifetime {
		*v = verdicts{since: time.Now(), epoch: c.Epoch}
	}
}

func (v *verdicts) remember(c *cycle, pod *corev1.Pod, diagnosis *framework.NodeToStatus) {
	byShape := diagnosis.Len() == len(c.nodes)
	diagnosis.ForEachExplicitNode(func(_ string, status *fwk.Status) { byShape = byShape && shapeOnly.Has(status.Plugin()) })
	if v.expire(c); !byShape {
		return
	}
	if v.reasons == nil {
		v.reasons = map[string]string{}
	}
	failure := framework.FitError{NumAllNodes: len(c.nodes), Diagnosis: framework.Diagnosis{NodeToStatus: diagnosis}}
	_, reasons, _ := strings.Cut(failure.Error(), ": ")
	v.reasons[shapeOf(c, pod)] = strings.TrimSuffix(reasons, ".")
}

// recall returns a rejection with the cached message for the pod's shape, or nil.
// Only the text is reused: isRuledOut must confirm that no node fits.
func (v *verdicts) recall(c *cycle, pod *corev1.Pod, isRuledOut func() bool) *fwk.Status {
	if v.reasons == nil {
		return nil
	}
	v.expire(c)
	reasons := v.reasons[shapeOf(c, pod)]
	if reasons == "" || !isRuledOut() {
		return nil
	}
	return unresolvable(reasons)
}

func shapeOf(c *cycle, pod *corev1.Pod) string {
	// Encoding these types cannot fail.
	encoded, _ := (&corev1.PodSpec{
		Resources: &corev1.ResourceRequirements{Requests: resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})},
		Affinity:  &corev1.Affinity{NodeAffinity: ptr.Deref(pod.Spec.Affinity, corev1.Affinity{}).NodeAffinity},
		Priority:  pod.Spec.Priority, NodeSelector: pod.Spec.NodeSelector, Tolerations: pod.Spec.Tolerations,
	}).Marshal()
	return fmt.Sprint(c.needs, string(encoded))
}
