package scheduler

import (
	"context"
	"errors"
	"time"

	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/daemongate/daemongate/internal/kube/watches"
	"github.com/daemongate/daemongate/internal/scheduler/leadership"
)

// reconnection is how long /readyz waits for a watch. That is enough to reconnect after a routine timeout.
const reconnection = time.Second

// withReadiness makes /readyz fail while pods cannot be scheduled, since routing's fallback to the default scheduler depends on it.
// kube-scheduler accepts no extra checks, but it asks its authorizer about each request and serves the authorizer's error.
func withReadiness(inner authorizer.Authorizer, lease *leadership.Lease, monitor *watches.Monitor) authorizer.Authorizer {
	return authorizer.AuthorizerFunc(func(ctx context.Context, request authorizer.Attributes) (decision authorizer.Decision, reason string, err error) {
		decision = authorizer.DecisionAllow
		if inner != nil {
			decision, reason, err = inner.Authorize(ctx, request)
		}
		if decision == authorizer.DecisionAllow && request.GetPath() == "/readyz" {
			if err := checkReady(ctx, lease, monitor); err != nil {
				return authorizer.DecisionNoOpinion, "", err
			}
		}
		return decision, reason, err
	})
}

func checkReady(ctx context.Context, lease *leadership.Lease, monitor *watches.Monitor) error {
	if !lease.AnyoneLeads() {
		return errors.New("no replica of daemongate leads")
	}
	ctx, cancel := context.WithTimeout(ctx, reconnection)
	defer cancel()
	return monitor.Wait(ctx)
}
