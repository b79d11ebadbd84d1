package accepted

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/clock"

	"github.com/daemongate/daemongate/internal/config/configfile"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/survey"
)

// checkNewAgents fails if the next configuration newly requires an agent that matches nothing. Every pod that needs it would wait.
func checkNewAgents(ctx context.Context, client kubernetes.Interface, before, next *configfile.File) error {
	var errs []error
	for _, profile := range next.Profiles {
		added := newlyRequired(before, profile)
		if added.IsEmpty() {
			continue
		}
		cluster, err := survey.Begin(ctx, survey.Options{Client: client, Clock: clock.RealClock{}, Policy: profile.Policy, Progress: func(string, int) {}})
		if err == nil {
			err = cluster.Finish(ctx)
		}
		if err != nil {
			return fmt.Errorf("looking for the agents that the configuration adds: %w", err)
		}
		for agent := range added.Without(cluster.Hidden()).Each() {
			if why := cluster.MatchesNothing(agent); why != "" {
				errs = append(errs, fmt.Errorf("%s. Correct it or, if it is installed later, give it allowMissing: true", why))
			}
		}
	}
	return errors.Join(errs...)
}

func newlyRequired(before *configfile.File, profile configfile.Profile) (added policy.Set) {
	known := sets.New[string]()
	for _, old := range before.Profiles {
		for i := range old.Policy.Enforced().Each() {
			if agent := &old.Policy.Agents[i]; old.SchedulerName == profile.SchedulerName && isRequired(agent) {
				known.Insert(agent.LooksFor())
			}
		}
	}
	for i := range profile.Policy.Enforced().Without(profile.Policy.AnyDriver()).Without(profile.Policy.Inferred()).Each() {
		if agent := &profile.Policy.Agents[i]; isRequired(agent) && !agent.AllowMissing && !known.Has(agent.LooksFor()) {
			added.Add(i)
		}
	}
	return added
}

// isRequired reports whether pods wait for the agent while nothing matches it.
func isRequired(agent *policy.Agent) bool { return !agent.Optional || !agent.HasDaemonSets() }
