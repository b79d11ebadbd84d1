package session

import (
	"cmp"
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/internal/install/overrides"
)

// OverridesNamespace returns the namespace of the ConfigMap of overrides, which is that of the scheduler's Lease.
func (sess *Session) OverridesNamespace(src *Source) string {
	if src.IsOnlyScheduler() {
		return src.Lease().Namespace
	}
	return cmp.Or(src.Scheduler.LeaderElection.ResourceNamespace, sess.SystemNamespace)
}

// Overrides reads the ConfigMap of overrides. It is no error if there is none.
func (sess *Session) Overrides(ctx context.Context, src *Source) (overrides.Contents, error) {
	configMap, err := sess.Client.CoreV1().ConfigMaps(sess.OverridesNamespace(src)).Get(ctx, overrides.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return overrides.Contents{}, nil
	case err != nil:
		return overrides.Contents{}, err
	}
	return overrides.Read(configMap.Data, src.AgentNames(), sess.Clock.Now()), nil
}
