// Package install and the packages below it describe the objects that an installation keeps or reads in the cluster.
// This package itself reads a Lease.
package install

import (
	"cmp"
	"context"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"
)

// ControllerName is the name of daemongate-controller, of its Lease, and of the ConfigMap that records its replacements.
const ControllerName = "daemongate-controller"

// CurrentLease returns a Lease that someone holds, or nil if nobody does. The holder's clock may differ
// from ours, so if the Lease looks expired, this waits for about one retryPeriod to see whether it is renewed.
func CurrentLease(ctx context.Context, client kubernetes.Interface, clk clock.Clock, name types.NamespacedName, retryPeriod time.Duration) (*coordinationv1.Lease, error) {
	var first time.Time
	for patience := clk.Now().Add(time.Second + time.Duration(float64(retryPeriod)*leaderelection.JitterFactor)); ; {
		lease, err := client.CoordinationV1().Leases(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
		if err != nil || ptr.Deref(lease.Spec.HolderIdentity, "") == "" || lease.Spec.RenewTime == nil {
			return nil, err
		}
		renewed, lasts := lease.Spec.RenewTime.Time, time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0))*time.Second
		first = cmp.Or(first, renewed)
		if clk.Since(renewed).Abs() < lasts || !renewed.Equal(first) {
			return lease, nil
		}
		if clk.Now().After(patience) {
			return nil, nil
		}
		clk.Sleep(250 * time.Millisecond)
	}
}
