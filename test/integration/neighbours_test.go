package integration

import (
	"flag"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/test/cluster"
	"github.com/daemongate/daemongate/test/races"
)

var rounds = flag.Int("rounds", 1, "how often each race with the stock scheduler is played")

func TestNothingIsGivenTwiceBesideTheStockScheduler(t *testing.T) {
	s := newStory(t, cluster.Options{NoControllers: true})
	s.create(races.Objects()...)
	s.run("")
	var playing sync.WaitGroup
	for i, race := range races.All {
		playing.Go(func() {
			for round := range *rounds {
				assert.NoError(t, race.Play(s.ctx, s.Cluster, fmt.Sprintf("race-%d-%d", i, round)))
			}
		})
	}
	playing.Wait()
	assert.Empty(t, s.observer.Violations(corev1.DefaultSchedulerName))
	assert.Positive(t, s.metric(`daemongate_scheduler_races_total{outcome="yielded"}`))
	s.metricIs(`daemongate_scheduler_races_total{outcome="overfilled"}`, 0)
}
