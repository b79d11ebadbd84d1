package metrics

import (
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
)

// resources are the only values of the label. A kubelet's reason can name any extended resource, so those count as other.
var resources = []string{"cpu", "memory", "pods", "ephemeral-storage", other}

const other = "other"

// CountKubeletRejections counts the pods that kubelets refuse for lack of room, which is how an overfilled node shows.
// It works until ctx ends. The scheduler's own informer leaves out failed pods, so this has one of its own.
func CountKubeletRejections(ctx context.Context, client kubernetes.Interface) {
	rejected := metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "daemongate_kubelet_rejections_total",
		Help: "Pods of any scheduler that a kubelet failed as OutOf a resource.",
	}, []string{"resource"})
	failed := fields.OneTermEqualSelector("status.phase", string(corev1.PodFailed))
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client.CoreV1().RESTClient(), "pods", metav1.NamespaceAll, failed),
		ObjectType:    &corev1.Pod{},
		Transform:     keepReason,
		Handler: cache.ResourceEventHandlerDetailedFuncs{AddFunc: func(object any, wasThere bool) {
			resource, lacked := strings.CutPrefix(object.(*corev1.Pod).Status.Reason, "OutOf")
			if !slices.Contains(resources, resource) {
				resource = other
			}
			if lacked && !wasThere {
				rejected.WithLabelValues(resource).Inc()
			}
		}},
	})
	go informer.RunWithContext(ctx)
	if !cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
		return
	}
	legacyregistry.MustRegister(rejected)
	for _, resource := range resources {
		// Start each series at zero: one that first appears at 1 shows no increase.
		rejected.WithLabelValues(resource)
	}
}

// keepReason strips a pod down to its name and status reason. That saves memory: a cluster can keep thousands of failed Jobs' pods.
func keepReason(object any) (any, error) {
	pod := object.(*corev1.Pod)
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, ResourceVersion: pod.ResourceVersion},
		Status:     corev1.PodStatus{Reason: pod.Status.Reason},
	}, nil
}
