package cli

import (
	"cmp"
	"context"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/utils/ptr"

	"github.com/daemongate/daemongate/internal/leaderview"
)

type liveness string

const (
	unknown liveness = "Unknown"
	running liveness = "Running"
	stopped liveness = "Down"
	// blind leads, but binds nothing because a watch is down.
	blind liveness = "Blind"
)

func (l liveness) isOutage() bool { return l == stopped || l == blind }

// leader is what the Lease and the published view say of the scheduler.
type leader struct {
	state               liveness
	namespace, identity string
	// view is nil unless it is fresh, and noView then says why.
	view   *leaderview.View
	noView string
}

func (a *app) findLeader(ctx context.Context, src *source) *leader {
	election := src.LeaderElection()
	if !ptr.Deref(src.Scheduler.LeaderElection.LeaderElect, true) {
		return &leader{state: unknown, noView: "the scheduler runs without a Lease"}
	}
	// A file that names no namespace may hold new args for the installed scheduler, or run as it is.
	l := &leader{namespace: cmp.Or(election.ResourceNamespace, a.systemNamespace)}
	lease, err := a.currentLease(ctx, l.namespace, election.ResourceName, election.RetryPeriod.Duration)
	if apierrors.IsNotFound(err) && election.ResourceNamespace == "" {
		l.namespace = metav1.NamespaceSystem
		lease, err = a.currentLease(ctx, l.namespace, election.ResourceName, election.RetryPeriod.Duration)
	}
	switch {
	case apierrors.IsNotFound(err) && src.Source != installed:
		l.state, l.noView = unknown, fmt.Sprintf("there is no Lease %s/%s", l.namespace, election.ResourceName)
	case err != nil && !apierrors.IsNotFound(err):
		l.state, l.noView = unknown, fmt.Sprintf("Lease %s/%s cannot be read", l.namespace, election.ResourceName)
	case lease == nil:
		l.state, l.noView = stopped, "no replica leads"
	case src.Source != installed:
		l.state, l.identity, l.noView = running, *lease.Spec.HolderIdentity, "this is not the installed configuration"
	default:
		l.state, l.identity = running, *lease.Spec.HolderIdentity
		a.readView(ctx, l, lease)
	}
	return l
}

// currentLease returns nil if nobody holds it. The holder's clock may differ from
// ours, so one that does not look fresh is given time to be renewed.
func (a *app) currentLease(ctx context.Context, namespace, name string, retryPeriod time.Duration) (*coordinationv1.Lease, error) {
	var first time.Time
	for patience := time.Now().Add(time.Second + time.Duration(float64(retryPeriod)*leaderelection.JitterFactor)); ; {
		lease, err := a.client.CoordinationV1().Leases(namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil || ptr.Deref(lease.Spec.HolderIdentity, "") == "" || lease.Spec.RenewTime == nil {
			return nil, err
		}
		renewed, lasts := lease.Spec.RenewTime.Time, time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0))*time.Second
		first = cmp.Or(first, renewed)
		if time.Since(renewed).Abs() < lasts || !renewed.Equal(first) {
			return lease, nil
		}
		if time.Now().After(patience) {
			return nil, nil
		}
		time.Sleep(250 * time.Millisecond)
	}
}

func (a *app) readView(ctx context.Context, l *leader, lease *coordinationv1.Lease) {
	name := leaderview.Name(lease.Name)
	published, err := a.client.CoreV1().ConfigMaps(lease.Namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		l.noView = fmt.Sprintf("ConfigMap %s/%s cannot be read", lease.Namespace, name)
		return
	}
	switch view := leaderview.In(published); {
	case view == nil, view.Leader != l.identity, lease.Spec.RenewTime.Sub(view.Time) > leaderview.MaxAge:
		l.noView = "the leader has published no fresh view"
	case view.Blind:
		l.state, l.noView = blind, "the leader has lost a watch"
	default:
		l.view = view
	}
}
