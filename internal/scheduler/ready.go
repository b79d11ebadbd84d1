package scheduler

import (
	"context"
	"errors"
	"time"

	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/daemongate/daemongate/internal/kube/watches"
	"github.com/daemongate/daemongate/internal/scheduler/leadership"
)

// reconnection is time enough for a watch that has ended in the ordinary way.
const reconnection = time.Second

// withReadiness makes /readyz mean that pods get scheduled, since routing falls back by it.
// kube-scheduler takes no further checks, but asks its authorizer about each request and serves that one's error.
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
