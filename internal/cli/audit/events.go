package audit

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/pager"

	"github.com/daemongate/daemongate/internal/deadline"
)

// firstPulls returns when each pod began to pull, which it does as soon as it has a sandbox.
func (u *Auditor) firstPulls(ctx context.Context) map[types.UID]time.Time {
	pulls := map[types.UID]time.Time{}
	u.eachPodEvent(ctx, "Pulling", func(event *corev1.Event) {
		pulls[event.InvolvedObject.UID] = deadline.Earliest(pulls[event.InvolvedObject.UID], event.FirstTimestamp.Time)
	})
	return pulls
}

// failedOpen returns the pods that daemongate bound although an agent was not ready, as under an override.
func (u *Auditor) failedOpen(ctx context.Context) sets.Set[types.UID] {
	pods := sets.New[types.UID]()
	u.eachPodEvent(ctx, "FailedOpen", func(event *corev1.Event) { pods.Insert(event.InvolvedObject.UID) })
	return pods
}

// eachPodEvent visits the pods' events that have this reason.
// Events last an hour, and the user may not be allowed to read them: without one, a pod stays in doubt.
func (u *Auditor) eachPodEvent(ctx context.Context, reason string, visit func(*corev1.Event)) {
	_ = pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return u.client.CoreV1().Events(u.namespace).List(ctx, options)
	}).EachListItem(ctx, metav1.ListOptions{FieldSelector: "involvedObject.kind=Pod,reason=" + reason}, func(item runtime.Object) error {
		visit(item.(*corev1.Event))
		return nil
	})
}
