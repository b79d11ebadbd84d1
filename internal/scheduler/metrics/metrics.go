// Package metrics defines what daemongate adds to the scheduler's /metrics.
// No label holds a node's or a pod's name, or text from an annotation.
package metrics

import (
	"context"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/daemongate/daemongate/internal/readiness"
)

// Label values of UnreadyBinds, besides agents' names and readiness.FailOpen.
const (
	ReasonAudit = "audit"
	ReasonSkip  = "skip"
	// AnnotationAgent is the agent label for anything that only an annotation names. No real agent can have this name.
	AnnotationAgent = "(annotation)"
)

// Label values of Races.
const (
	// RaceYielded is a pod of ours that gave way, and was placed anew.
	RaceYielded = "yielded"
	// RaceRoomTaken is a pod of ours that preempted, and lost that room.
	RaceRoomTaken = "room_taken"
	// RaceOverfilled is a node that both schedulers bound a pod to, and that cannot run both.
	RaceOverfilled = "overfilled"
)

// The metrics that are counted as things happen.
var (
	HoldDuration = metrics.NewHistogramVec(&metrics.HistogramOpts{
		Name:    "daemongate_hold_duration_seconds",
		Help:    "How long pods were held on a warming node, by how the hold ended.",
		Buckets: []float64{0.1, 0.5, 1, 2.5, 5, 10, 20, 30, 60, 120, 300, 600},
	}, []string{"outcome"})

	AgentStartupDuration = metrics.NewHistogramVec(&metrics.HistogramOpts{
		Name:    "daemongate_agent_startup_duration_seconds",
		Help:    "Time from a node's creation until the agent is first ready on it.",
		Buckets: []float64{1, 2.5, 5, 10, 15, 20, 30, 45, 60, 90, 120, 180, 300, 600, 1200},
	}, []string{"agent"})

	UnreadyBinds = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "daemongate_unready_binds_total",
		Help: "Pods that were bound although an agent that they need was not ready, by what let them through.",
	}, []string{"agent", "reason"})

	UngatedBinds = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "daemongate_ungated_binds_total",
		Help: "Pods that another scheduler bound although an agent that they need was not ready. DaemonSets' pods do not count.",
	}, []string{"agent"})

	Races = metrics.NewCounterVec(&metrics.CounterOpts{
		Name: "daemongate_scheduler_races_total",
		Help: "Times that a pod of ours and one of another scheduler wanted the same room or device, by outcome.",
	}, []string{"outcome"})
)

var (
	nodesDesc = metrics.NewDesc("daemongate_nodes", "Nodes by the state of an agent on them.",
		[]string{"agent", "state"}, nil, metrics.ALPHA, "")
	heldDesc = metrics.NewDesc("daemongate_held_pods", "Pods that are held on a warming node now.",
		nil, nil, metrics.ALPHA, "")
	parkedDesc = metrics.NewDesc("daemongate_parked_pods", "Pods in the scheduler's queue that daemongate keeps waiting now.",
		nil, nil, metrics.ALPHA, "")
	waitingDesc = metrics.NewDesc("daemongate_waiting_pods", "Pods that are held or parked now, by what they wait for. A pod counts once for each agent.",
		[]string{"agent", "reason"}, nil, metrics.ALPHA, "")
	excludedDesc = metrics.NewDesc("daemongate_excluded_nodes", "Nodes that are closed for an agent because it does not run there.",
		[]string{"agent"}, nil, metrics.ALPHA, "")
	missingDesc = metrics.NewDesc("daemongate_agent_missing", "1 while a required agent matches no DaemonSet.",
		[]string{"agent"}, nil, metrics.ALPHA, "")
)

// Source is one profile's present state, read at each scrape.
type Source struct {
	Summaries func() []readiness.Summary
	// WaitingPods counts the held and the parked pods.
	WaitingPods func() (held, parked int)
	// Waits counts the waiting pods.
	Waits func() map[Wait]int
}

// Wait is the labels of daemongate_waiting_pods.
type Wait struct{ Agent, Reason string }

var gauges = sync.OnceValue(func() *collector {
	c := &collector{}
	legacyregistry.MustRegister(HoldDuration, AgentStartupDuration, UnreadyBinds, UngatedBinds, Races)
	legacyregistry.CustomMustRegister(c)
	return c
})

// Register registers the plugin's metrics. It may be called more than once.
func Register() { gauges() }

// Serve adds a profile to the gauges, until ctx ends.
func Serve(ctx context.Context, source *Source) {
	c := gauges()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sources = append(c.sources, source)
	context.AfterFunc(ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.sources = slices.DeleteFunc(c.sources, func(other *Source) bool { return other == source })
	})
}

type collector struct {
	metrics.BaseStableCollector
	mu      sync.Mutex
	sources []*Source
}

func (*collector) DescribeWithStability(out chan<- *metrics.Desc) {
	out <- nodesDesc
	out <- heldDesc
	out <- parkedDesc
	out <- missingDesc
	out <- waitingDesc
	out <- excludedDesc
}

func (c *collector) CollectWithStability(out chan<- metrics.Metric) {
	c.mu.Lock()
	defer c.mu.Unlock()
	gauge := func(desc *metrics.Desc, value int, labels ...string) {
		out <- metrics.NewLazyConstMetric(desc, metrics.GaugeValue, float64(value), labels...)
	}
	held, parked, seen, waits := 0, 0, sets.New[string](), map[Wait]int{}
	for _, source := range c.sources {
		for wait, pods := range source.Waits() {
			waits[wait] += pods
		}
		moreHeld, moreParked := source.WaitingPods()
		held, parked = held+moreHeld, parked+moreParked
		for _, s := range source.Summaries() {
			// A second series for a name that two profiles share would fail the whole scrape.
			if !s.Installed || seen.Has(s.Agent) {
				continue
			}
			seen.Insert(s.Agent)
			for _, state := range []readiness.State{readiness.Ready, readiness.Warming, readiness.Stuck} {
				gauge(nodesDesc, s.Nodes[state], s.Agent, string(state))
			}
			missing := 0
			if s.Missing {
				missing = 1
			}
			gauge(missingDesc, missing, s.Agent)
			gauge(excludedDesc, s.Nodes[readiness.Excluded], s.Agent)
		}
	}
	for wait, pods := range waits {
		gauge(waitingDesc, pods, wait.Agent, wait.Reason)
	}
	if len(c.sources) > 0 {
		gauge(heldDesc, held)
		gauge(parkedDesc, parked)
	}
}
