package plugin

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"flag"
	"fmt"
	rand "math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	resourcehelper "k8s.io/component-helpers/resource"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/test/build"
)

var compared = flag.Int("compared", 10, "how many seeds TestNeverWorseThanATaint plays")

const (
	startupTaint = "example.com/agents-starting"
	// replays is how often both sides play a seed at which they differ. Ties can fall either way.
	replays = 12
	// atRest is longer than the queue's longest back-off.
	atRest = 12 * time.Second
)

var priorities = []int32{100, 0, -10}

// scaleUp is one seed's history. It draws the same numbers on either side.
type scaleUp struct {
	*world
	// awaitsFlush lets the stock queue retry every pod. Until then it can miss a preemption that a bind has made possible.
	awaitsFlush bool
	random      *rand.Rand
	// tainted is the stock scheduler, with a taint that goes the instant at which a node's last agent is Ready.
	tainted   bool
	agents    []*appsv1.DaemonSet
	profiles  []string
	warming   []string
	running   []*corev1.Pod
	workloads [][]*corev1.Pod
	submitted int
	withGPUs  bool
	marked    sets.Set[string]
	outcome   outcome
}

// outcome has figures of which more is better, by name.
type outcome map[string]int

// Replay one with -run 'TestNeverWorseThanATaint/^seed=7$' -compared 8 -log -v.
func TestNeverWorseThanATaint(t *testing.T) {
	// These have differed before.
	seeds := sets.New[uint64](856, 1337, 1992)
	for seed := range uint64(*compared) {
		seeds.Insert(seed)
	}
	for _, seed := range sets.List(seeds) {
		t.Run(fmt.Sprintf("seed=%d", seed), func(t *testing.T) {
			t.Parallel()
			ourBest, theirWorst := playScaleUp(t, seed, false, 0), playScaleUp(t, seed, true, 0)
			for i := 0; i < replays && len(ourBest.shortOf(theirWorst)) > 0; i++ {
				ours, theirs := playScaleUp(t, seed, false, 0), playScaleUp(t, seed, true, i)
				for name := range theirWorst {
					ourBest[name], theirWorst[name] = max(ourBest[name], ours[name]), min(theirWorst[name], theirs[name])
				}
			}
			assert.Empty(t, ourBest.shortOf(theirWorst))
		})
	}
}

// shortOf names the figures that are worse than the baseline's.
func (o outcome) shortOf(baseline outcome) (short []string) {
	for name, theirs := range baseline {
		// A held pod was scored among the nodes of its time, and a tie broken otherwise moves a replica.
		if strings.HasPrefix(name, "nodes") {
			theirs = (2*theirs + 2) / 3
		}
		if o[name] < theirs {
			short = append(short, fmt.Sprintf("%s: %d against %d", name, o[name], baseline[name]))
		}
	}
	return short
}

// shuffledEquals is a queue order by priority alone. Which of its equals gets a node changes how well pods pack, on either side.
type shuffledEquals int

func (shuffledEquals) Name() string { return "ShuffledEquals" }

func (s shuffledEquals) Less(a, b fwk.QueuedEntityInfo) bool {
	place := func(info fwk.QueuedEntityInfo) []byte {
		sum := sha256.Sum256(fmt.Append(nil, s, info.(*framework.QueuedPodInfo).Pod.Labels["app"]))
		return sum[:]
	}
	return cmp.Or(cmp.Compare(b.GetPriority(), a.GetPriority()), bytes.Compare(place(a), place(b))) < 0
}

// shuffledTies adds one point to some nodes' scores. The scheduler takes the first of the best, and the sides meet nodes in different orders.
type shuffledTies int

func (shuffledTies) Name() string                         { return "ShuffledTies" }
func (shuffledTies) ScoreExtensions() fwk.ScoreExtensions { return nil }

func (s shuffledTies) Score(_ context.Context, _ fwk.CycleState, pod *corev1.Pod, info fwk.NodeInfo) (int64, *fwk.Status) {
	return int64(sha256.Sum256(fmt.Append(nil, s, pod.Name, info.Node().Name))[0] % 2), nil
}

func playScaleUp(t *testing.T, seed uint64, tainted bool, shuffle int) outcome {
	random := rand.New(rand.NewPCG(seed, 1))
	h := &scaleUp{random: random, tainted: tainted, awaitsFlush: shuffle%2 == 1, profiles: []string{config.SchedulerName}, marked: sets.New[string](), outcome: outcome{}}
	// preemptAfter is the first named exception, so it is off.
	s := setup{args: "preemptAfter: 0s\nstuckAfter: 24h\nholdTimeout: " + pick(random, "0s", "10m", "10m", "10m") + meshArgs, baseline: tainted}
	if shuffle > 0 {
		s.queueSort = shuffledEquals(shuffle)
	}
	switch random.IntN(8) {
	case 0, 1:
		s.profiles, h.profiles = map[string]string{second: s.args}, append(h.profiles, second)
	case 2:
		s.ungated, h.profiles = []string{noPlugins}, append(h.profiles, noPlugins)
	case 3:
		s.others = thirdPartyFilter
	}
	marksNodes := s.others != nil
	if shuffle > 0 {
		others := frameworkruntime.Registry{shuffledTies(0).Name(): factoryOf(shuffledTies(shuffle))}
		require.NoError(t, others.Merge(s.others))
		s.others = others
	}
	inWorld(t, s, func(w *world) {
		h.world = w
		h.play(marksNodes)
	})
	return h.outcome
}

func (h *scaleUp) play(marksNodes bool) {
	h.agents, h.withGPUs = []*appsv1.DaemonSet{agent("cni"), agent("mesh")}, h.random.IntN(4) == 0
	h.create(h.agents[0], h.agents[1], build.DeviceClass(gpuDriver, gpu))
	if h.random.IntN(3) == 0 {
		// A tenant's DaemonSet whose pods are never made.
		h.create(build.Agent("default/refused").CPU("500m").DaemonSet())
	}
	h.wait(time.Minute)
	for i := range h.random.IntN(4) {
		h.addNode(fmt.Sprint("old-", i), build.Ready)
	}
	h.wait(time.Minute)
	for i := range 2 + h.random.IntN(5) {
		h.submitWorkloads(h.random.IntN(2))
		if i == 0 || h.random.IntN(3) > 0 {
			h.addNode(fmt.Sprint("new-", i), build.ProbeFailing)
		}
		h.wait(pick(h.random, 10*time.Millisecond, 3*time.Second))
	}
	h.submitWorkloads(1 + h.random.IntN(2))
	h.wait(time.Minute)
	h.countBound("before any node opens")

	if len(h.running) > 0 {
		// It may have been preempted.
		_, _ = change(h.api, pick(h.random, h.running...), func(pod *corev1.Pod) error { podLevelCPU("0")(pod); return nil })
		h.countBound("after a running pod has shrunk")
	}
	if node := pick(h.random, h.warming...); marksNodes {
		h.marked.Insert(node)
		h.changeNode(node, mark)
		h.wait(time.Second)
	}
	if h.random.IntN(4) == 0 {
		// This one never comes up.
		h.warming = h.warming[1:]
	}
	for len(h.warming) > 0 {
		together := h.warming[:1+h.random.IntN(len(h.warming))]
		h.warming = h.warming[len(together):]
		h.openTogether(together)
		h.countBound("once " + together[0] + " is open")
	}
	h.countTheRest()
}

func (h *scaleUp) addNode(name string, state build.State) {
	node := build.Node(name).Zone(pick(h.random, "a", "b"))
	if state != build.Ready {
		h.warming = append(h.warming, name)
		if h.tainted {
			node.Taint(startupTaint, corev1.TaintEffectNoSchedule)
		}
	}
	if cpu := pick(h.random, "0", "1", "4", "4"); state == build.Ready || cpu == "1" {
		pod := build.Pod("on-" + name).Scheduler("other").CPU("0").With(podLevelCPU(cpu)).Priority(pick[int32](h.random, -10, 100)).On(name).Needs()
		h.create(pod)
		h.running = append(h.running, pod.Pod)
		h.submitted++
	}
	if h.withGPUs && state != build.Ready {
		h.create(build.Devices(gpuDriver, name, 4))
	}
	h.wait(time.Millisecond)
	h.join(node, state, h.agents...)
}

// openTogether keeps the scheduler waiting until it has heard of all the nodes.
func (h *scaleUp) openTogether(nodes []string) {
	h.pauseAt(firstCycle, time.Millisecond)
	for _, node := range nodes {
		for _, ds := range h.agents {
			h.agentIs(build.Ready, node, ds)
		}
		if h.tainted {
			h.changeNode(node, func(n *corev1.Node) { n.Spec.Taints = nil })
		}
	}
	h.wait(time.Second)
	h.dropPauses()
}

func (h *scaleUp) submitWorkloads(count int) {
	for range count {
		app := fmt.Sprint("app-", len(h.workloads))
		pod := build.Pod(app).App(app).CPU("1").Priority(pick[int32](h.random, 100, 0, 0)).Scheduler(pick(h.random, h.profiles...)).Needs(h.agents[0])
		replicas := 1 + h.random.IntN(6)
		kind := h.random.IntN(14)
		h.Logf("%s: %d of kind %d and priority %d, for %s", app, replicas, kind, *pod.Spec.Priority, pod.Spec.SchedulerName)
		switch {
		case pod.Spec.SchedulerName == noPlugins:
			// No agent keeps it waiting on either side.
			pod.CPU("0").TolerateAll().Near("app-0", zone)
		case kind == 0:
			pod.CPU("4")
		case kind == 1:
			pod.HostPort(80)
		case kind == 2:
			pod.Shun(app, host)
		case kind == 3:
			pod.Spread(zone)
		case kind == 4:
			pod.Spread(host).With(honouringTaints)
		case kind == 5 || kind == 6:
			pod.CPU("0").Spread(host).With(softly)
		case kind == 7:
			pod.Label("mesh", "on").Needs(h.agents...)
		case kind == 8:
			pod.Select(zone, "a")
		case kind <= 11 && h.withGPUs:
			pod.Extended(gpu)
		}
		h.workloads = append(h.workloads, h.submit(replicas, pod))
		h.submitted += replicas
	}
}

// countBound counts at rest, for each priority and all above it: an urgent pod may take the place of any other.
func (h *scaleUp) countBound(when string) {
	h.wait(atRest)
	if h.awaitsFlush {
		h.wait(6 * time.Minute)
	}
	h.logPlacement(when)
	for _, lowest := range priorities {
		cpu := 0
		for _, pod := range h.api.pods() {
			if pod.Spec.NodeName != "" && *pod.Spec.Priority >= lowest {
				requests := resourcehelper.PodRequests(&pod, resourcehelper.PodResourcesOptions{})
				cpu += int(requests.Cpu().Value())
			}
		}
		h.outcome[fmt.Sprintf("CPUs bound of priority %d and up, %s", lowest, when)] = cpu
	}
}

// logPlacement is shown for a seed that fails.
func (h *scaleUp) logPlacement(when string) {
	byNode := map[string][]string{}
	for _, pod := range h.api.pods() {
		byNode[pod.Spec.NodeName] = append(byNode[pod.Spec.NodeName], pod.Name)
		slices.Sort(byNode[pod.Spec.NodeName])
	}
	h.Logf("tainted=%t, %s: %v", h.tainted, when, byNode)
}

func (h *scaleUp) countTheRest() {
	pods := h.api.pods()
	h.outcome["pods that were not evicted"] = len(pods) - h.submitted
	for _, name := range h.profiles {
		h.outcome["binds that keep every rule"] -= len(h.api.observer.Violations(name))
	}
	spreadOver := sets.New[[2]string]()
	for _, pod := range pods {
		if h.marked.Has(pod.Spec.NodeName) && slices.Contains(h.profiles, pod.Spec.SchedulerName) {
			h.outcome["binds that keep every rule"]--
		}
		if rules := pod.Spec.TopologySpreadConstraints; len(rules) > 0 && rules[0].WhenUnsatisfiable == corev1.ScheduleAnyway {
			spreadOver.Insert([2]string{pod.Labels["app"], pod.Spec.NodeName})
		}
	}
	h.outcome["nodes under soft spread"] = len(spreadOver)
}
