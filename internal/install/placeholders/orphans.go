package placeholders

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/daemongate/daemongate/internal/install"
)

const (
	orphanPeriod = 5 * time.Second
	// orphanLooks is how many checks in a row must find no leading controller. That many take longer than a failover.
	orphanLooks = 3
)

// RemoveOrphans deletes the placeholders while no controller leads, until ctx ends. The scheduler runs it:
// a placeholder that nobody updates would keep a healthy node from being scaled down.
func RemoveOrphans(ctx context.Context, client kubernetes.Interface, pods func() []*corev1.Pod) {
	leaderless := 0
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		all := slices.DeleteFunc(pods(), func(pod *corev1.Pod) bool { return pod.Labels[controllerLabel] == "" })
		if len(all) == 0 {
			leaderless = 0
			return
		}
		name := types.NamespacedName{Namespace: all[0].Labels[controllerLabel], Name: install.ControllerName}
		lease, err := install.CurrentLease(ctx, client, clock.RealClock{}, name, orphanPeriod/2)
		switch {
		case lease != nil:
			leaderless = 0
		case err != nil && !apierrors.IsNotFound(err):
			klog.ErrorS(err, "Could not tell whether the placeholders' controller leads")
			return
		default:
			leaderless++
		}
		if leaderless < orphanLooks {
			return
		}
		klog.InfoS("Deleting the placeholders, because no replica of the controller leads", "count", len(all))
		for _, pod := range all {
			if err := Delete(ctx, client, pod); err != nil {
				klog.ErrorS(err, "Could not delete a placeholder", "pod", klog.KObj(pod))
			}
		}
	}, orphanPeriod)
}
