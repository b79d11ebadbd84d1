package session

import (
	"cmp"
	"context"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/daemongate/daemongate/internal/install"
	"github.com/daemongate/daemongate/internal/install/leaderview"
)

// Liveness says whether the scheduler runs.
type Liveness string

// The values are those in the JSON.
const (
	Unknown Liveness = "Unknown"
	Running Liveness = "Running"
	Down    Liveness = "Down"
	// Blind means that a replica leads, but binds nothing because a watch is down.
	Blind Liveness = "Blind"
)

// IsOutage reports whether no pod gets bound.
func (l Liveness) IsOutage() bool { return l == Down || l == Blind }

// Leader is what the Lease and the published view say of the scheduler.
type Leader struct {
	State               Liveness
	Namespace, Identity string
	// View is nil unless it is fresh, and NoView then says why.
	View   *leaderview.View
	NoView string
}

// Support returns the leader's Kubernetes version and feature gates, or the zero value without a view.
func (l *Leader) Support() leaderview.Support {
	return cmp.Or(l.View, &leaderview.View{}).Support
}

// CurrentLease returns a Lease that someone holds, or nil.
func (sess *Session) CurrentLease(ctx context.Context, namespace, name string, retryPeriod time.Duration) (*coordinationv1.Lease, error) {
	return install.CurrentLease(ctx, sess.Client, sess.Clock, types.NamespacedName{Namespace: namespace, Name: name}, retryPeriod)
}

// FindLeader reads the scheduler's Lease, and the view of its holder.
func (sess *Session) FindLeader(ctx context.Context, src *Source) *Leader {
	election := src.LeaderElection()
	if !ptr.Deref(src.Scheduler.LeaderElection.LeaderElect, true) {
		return &Leader{State: Unknown, NoView: "the scheduler runs without a Lease"}
	}
	// If the file names no namespace for the Lease, try the installation's first, and then kube-scheduler's default.
	l := &Leader{Namespace: cmp.Or(election.ResourceNamespace, sess.SystemNamespace)}
	lease, err := sess.CurrentLease(ctx, l.Namespace, election.ResourceName, election.RetryPeriod.Duration)
	if apierrors.IsNotFound(err) && election.ResourceNamespace == "" {
		l.Namespace = metav1.NamespaceSystem
		lease, err = sess.CurrentLease(ctx, l.Namespace, election.ResourceName, election.RetryPeriod.Duration)
	}
	switch {
	case apierrors.IsNotFound(err) && !src.IsInstalled():
		l.State, l.NoView = Unknown, fmt.Sprintf("there is no Lease %s/%s", l.Namespace, election.ResourceName)
	case err != nil && !apierrors.IsNotFound(err):
		l.State, l.NoView = Unknown, fmt.Sprintf("Lease %s/%s cannot be read", l.Namespace, election.ResourceName)
	case lease != nil && src.IsOnlyScheduler() && src.IsInstalled():
		l.State, l.Identity = Running, *lease.Spec.HolderIdentity
		if sess.readView(ctx, l, lease); l.View == nil && l.State == Running {
			// The stock kube-scheduler uses the same Lease, so only a fresh view proves that daemongate leads.
			l.State, l.NoView = Unknown, "the leader has published no fresh view, so it may be the stock kube-scheduler"
		}
	case lease == nil:
		l.State, l.NoView = Down, "no replica leads"
	case !src.IsInstalled():
		l.State, l.Identity, l.NoView = Running, *lease.Spec.HolderIdentity, "this is not the installed configuration"
	default:
		l.State, l.Identity = Running, *lease.Spec.HolderIdentity
		sess.readView(ctx, l, lease)
	}
	return l
}

func (sess *Session) readView(ctx context.Context, l *Leader, lease *coordinationv1.Lease) {
	name := leaderview.Name(lease.Name)
	published, err := sess.Client.CoreV1().ConfigMaps(lease.Namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		l.NoView = fmt.Sprintf("ConfigMap %s/%s cannot be read", lease.Namespace, name)
		return
	}
	switch view := leaderview.In(published); {
	case view == nil, view.Leader != l.Identity, lease.Spec.RenewTime.Sub(view.Time) > leaderview.MaxAge:
		l.NoView = "the leader has published no fresh view"
	case view.Blind:
		l.State, l.NoView = Blind, "the leader has lost a watch"
	default:
		l.View = view
	}
}

// ControllerRuns reports whether a replica of daemongate-controller is seen to lead.
func (sess *Session) ControllerRuns(ctx context.Context, src *Source) bool {
	lease, _ := sess.CurrentLease(ctx, sess.SystemNamespace, install.ControllerName, src.LeaderElection().RetryPeriod.Duration)
	return lease != nil
}
