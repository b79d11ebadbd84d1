package audit

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/pager"

	"github.com/daemongate/daemongate/internal/deadline"
)

// firstPulls returns when each pod began to pull, which it does as soon as it has a sandbox.
// Events last an hour, and the user may not be allowed to read them: without one, a pod stays in doubt.
func firstPulls(ctx context.Context, client kubernetes.Interface, namespace string) map[types.UID]time.Time {
	pulls := map[types.UID]time.Time{}
	_ = pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return client.CoreV1().Events(namespace).List(ctx, options)
	}).EachListItem(ctx, metav1.ListOptions{FieldSelector: "reason=Pulling,involvedObject.kind=Pod"}, func(item runtime.Object) error {
		event := item.(*corev1.Event)
		pulls[event.InvolvedObject.UID] = deadline.Earliest(pulls[event.InvolvedObject.UID], event.FirstTimestamp.Time)
		return nil
	})
	return pulls
}
