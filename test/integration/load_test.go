package integration

import (
	"context"
	goruntime "runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

// One pod, or many, must not harm the others.

const cycles = "scheduler_scheduling_algorithm_duration_seconds_count"

// seeded starts a story with nothing but an API server that has these objects.
func seeded(t *testing.T, objects ...runtime.Object) *story {
	t.Helper()
	return newStory(t, cluster.Options{
		NoControllers: true, NoStockScheduler: true, NoKubelets: true,
		Seed: func(add func(...runtime.Object)) { add(objects...) },
	})
}

func TestNoPodIsLostWhenHoldsTimeOutOnABusyMachine(t *testing.T) {
	s, cni := withCNI(t, "holdTimeout: 2s")
	s.join(build.Node("new").CPU("100"), cni)
	busy, rest := context.WithCancel(s.ctx)
	defer rest()
	for range 2 * goruntime.NumCPU() {
		go func() {
			for busy.Err() == nil {
				goruntime.Gosched()
			}
		}()
	}
	pods := s.replicas(100, build.Pod("web").Needs(cni))
	s.eventually(func(t *assert.CollectT) { assert.GreaterOrEqual(t, s.metric(holdsEnded("timeout")), 100.0) })
	rest()
	// From here on nothing happens, however long the agent takes.
	s.metricIs(`scheduler_pending_pods{queue="unschedulable"}`, 100)
	s.metricIs("daemongate_parked_pods", 100)

	s.agentIs(build.Ready, "new", cni)
	s.isBound("new", pods...)
}

func TestAPodWithFiftyThousandAnnotationsIsJudgedLikeAnyOther(t *testing.T) {
	s := newStory(t, cluster.Options{})
	multus, custom := build.Agent("kube-system/kube-multus-ds").DaemonSet(), build.Agent("kube-system/custom").DaemonSet()
	s.create(multus, custom)
	s.run(`
agents:
  - preset: multus
  - name: custom
    daemonSets: [{namespace: kube-system, name: custom}]
    pods: {expression: "pod.metadata.?annotations.orValue({}).exists(key, key.startsWith('example.com/'))"}`)
	s.join(build.Node("new"), multus, custom)
	bulky, plain := build.Pod("bulky"), build.Pod("plain")
	for i := range int64(50_000) {
		bulky.Annotate(strconv.FormatInt(i, 36), "")
	}
	s.create(bulky, plain)
	s.isBound("new", plain)

	// The preset has no loop. The other is cut short, which counts as a match.
	s.waits("agent custom is warming", bulky)
	assert.NotContains(t, messageOf(t, s.get(t, bulky)), "multus")
	s.agentIs(build.Ready, "new", custom)
	s.isBound("new", bulky)
}

func TestAHoldDoesNotKeepEveryVersionOfAnotherPodInMemory(t *testing.T) {
	cni := cniDaemonSet()
	agent, held := build.DaemonPod(cni, "new").Status(build.ProbeFailing, time.Now()), build.Pod("held").Needs(cni)
	bulky := build.Pod("bulky").On("new").Annotate("bulk", strings.Repeat("x", 250_000))
	s := seeded(t, cni, build.Node("new"), agent, held, bulky)
	s.run("holdTimeout: 10m\nstuckAfter: 1h" + cniArgs)
	s.holds(1)

	liveHeap := func() float64 {
		_, err := s.scheduler.Get(s.ctx, "/debug/pprof/heap?gc=1")
		require.NoError(t, err)
		return s.metric("go_gc_heap_live_bytes")
	}
	const versions = 200
	before := liveHeap()
	for i := range versions {
		require.NoError(t, s.Store(s.ctx, func(add func(...runtime.Object)) { add(bulky.Label("n", strconv.Itoa(i))) }))
	}
	// Once this one has its message, the scheduler has seen them all.
	witness := build.Pod("witness").CPU("64")
	s.create(witness)
	s.waits("Insufficient cpu", witness)
	assert.Less(t, liveHeap()-before, versions*250_000/4.0)
	s.holds(1)
	require.NoError(t, s.SetPodState(s.ctx, agent.Pod, build.Ready))
	s.isBound("new", held)
}
