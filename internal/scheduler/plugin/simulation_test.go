package plugin

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/observer"
	"github.com/daemongate/daemongate/test/workload"
)

var histories = flag.Int("histories", 12, "how many seeds TestSimulation plays")

const (
	steps, stepsPerCheck = 240, 30
	// maxCyclesPerStep is several for each pod that can be Pending.
	maxCyclesPerStep = 400
	maxNodes         = 6
	// longestStall is longer than the plugin's second look at a node.
	longestStall = 1500 * time.Millisecond
	// calm is longer than the queue's longest back-off.
	calm = 25 * time.Second
)

// history is one seed's random events. The seed decides those; the Go scheduler decides the order within an instant.
type history struct {
	*world
	random       *rand.Rand
	pods         workload.Generator
	agents       []*appsv1.DaemonSet
	nodes        []string
	joined       int
	maxLag       time.Duration
	preemptAfter time.Duration
}

// Replay one with -run 'TestSimulation/^seed=7$' -histories 8 -log -v.
func TestSimulation(t *testing.T) {
	// These have failed before.
	seeds := sets.New[uint64](1129, 1358, 1839, 1998)
	for seed := range uint64(*histories) {
		seeds.Insert(seed)
	}
	for _, seed := range sets.List(seeds) {
		t.Run(fmt.Sprintf("seed=%d", seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 0))
			h := &history{
				random: random, pods: workload.Generator{Random: random, Scheduler: config.SchedulerName, Window: 40},
				maxLag: pick(random, 0, longestStall), preemptAfter: pick(random, 0, 10*time.Second, time.Hour),
			}
			args := fmt.Sprintf("holdTimeout: %s\npreemptAfter: %s\nstuckAfter: 24h", pick(random, "0s", "2s", "40s", "10m", "10m"), h.preemptAfter)
			inWorld(t, setup{args: args + workload.Agents, unattached: random.IntN(3) == 0}, h.play)
		})
	}
}

func pick[T comparable](random *rand.Rand, among ...T) T { return among[random.IntN(len(among))] }

func (h *history) play(w *world) {
	h.world = w
	for _, name := range workload.AgentNames {
		h.agents = append(h.agents, build.Agent("kube-system/"+name).Priority(2e9).DaemonSet())
		h.create(h.agents[len(h.agents)-1])
	}
	h.addNode()
	for step := 1; step <= steps && !h.Failed(); step++ {
		cycles := h.cycles()
		h.step()
		time.Sleep(pick(h.random, 0, 0, time.Millisecond, 100*time.Millisecond, time.Second))
		require.Less(h, h.cycles()-cycles, int64(maxCyclesPerStep), "pods go round in circles before %s", time.Now().Format(clockFormat))
		if step%stepsPerCheck == 0 {
			h.wait(calm)
			h.checkWaitingPods()
		}
	}
	h.checkRecovery()
	h.checkDecisions()
}

func (h *history) step() {
	node := pick(h.random, h.nodes...)
	switch n := h.random.IntN(100); {
	case n < 35:
		pod, storage := h.pods.Next()
		h.create(append(storage, pod)...)
	case n < 40:
		h.bindForeignPod(node)
	case n < 55:
		h.withPod(func(pod *corev1.Pod) error { return h.api.remove(pod) })
	case n < 58:
		h.withPod(h.resizeOrRelabel)
	case n < 76:
		h.startAgent(node, pick(h.random, h.agents...))
	case n < 82:
		h.agentIs(build.ProbeFailing, node, pick(h.random, h.agents...))
	case n < 84:
		edit(h.world, build.Node(node).Node, func(n *corev1.Node) { n.Spec.Unschedulable = !n.Spec.Unschedulable })
	case n < 88 && len(h.nodes) < maxNodes:
		h.addNode()
	case n < 89 && len(h.nodes) > 1:
		h.removeNode(node)
	default:
		pick(h.random, h.handlers...).stall(h.maxLag)
	}
}

func (h *history) addNode() {
	h.joined++
	node := build.Node(fmt.Sprintf("node-%d", h.joined)).Zone(pick(h.random, workload.Zones...))
	h.nodes = append(h.nodes, node.Name)
	h.join(node, build.ProbeFailing, h.agents...)
	h.create(build.CSINode(node.Name))
}

// removeNode also does what the garbage collectors would.
func (h *history) removeNode(name string) {
	h.nodes = slices.DeleteFunc(h.nodes, func(node string) bool { return node == name })
	require.NoError(h, h.api.remove(build.Node(name).Node))
	for _, ds := range h.agents {
		require.NoError(h, h.api.remove(build.DaemonPod(ds, name).Pod))
	}
	h.wait(h.maxLag)
	for _, pod := range h.api.pods() {
		if pod.Spec.NodeName == name {
			require.NoError(h, h.api.remove(&pod))
		}
	}
}

// startAgent registers the driver with its limit only now, as a real one does.
func (h *history) startAgent(node string, ds *appsv1.DaemonSet) {
	if ds.Name == "disk" {
		edit(h.world, build.CSINode(node), func(n *storagev1.CSINode) { n.Spec = build.LimitedCSINode(node, workload.Driver, 1).Spec })
	}
	h.agentIs(build.Ready, node, ds)
}

// bindForeignPod is another scheduler, which cannot see holds.
func (h *history) bindForeignPod(node string) {
	pod := h.pods.Foreign().On(node)
	if h.api.observer.Fits(pod.Pod, node) {
		h.create(pod)
	}
}

// withPod draws the same numbers whichever pods are left. The pod may be preempted meanwhile.
func (h *history) withPod(do func(*corev1.Pod) error) {
	pods, at := h.api.pods(), h.random.Float64()
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	if len(pods) > 0 {
		_ = do(&pods[int(at*float64(len(pods)))])
	}
}

func (h *history) resizeOrRelabel(pod *corev1.Pod) error {
	_, err := change(h.api, pod, func(pod *corev1.Pod) error {
		if pod.Spec.NodeName == "" && pod.Generation == 0 {
			build.PodBuilder{Pod: pod}.CPU("2").Generation++
		} else {
			metav1.SetMetaDataLabel(&pod.ObjectMeta, "revision", pod.ResourceVersion)
		}
		return nil
	})
	return err
}

// checkWaitingPods is for a moment at which nothing has happened for a while.
func (h *history) checkWaitingPods() {
	for _, stranded := range h.api.observer.Stranded(config.SchedulerName) {
		name, node, _ := strings.Cut(stranded, " beside ")
		pod := h.newest(build.Pod(name).Pod)
		if !h.isAnothersRoom(node, pod) {
			h.fail(name, "is Pending beside "+node)
		}
	}
	h.checkMessages(`^$|held this pod|\[daemongate:retry\]|satisfy plugin`)
}

// isAnothersRoom reports whether the node is still warming while a pod waits that behind a taint would have come first.
func (h *history) isAnothersRoom(node string, pod *corev1.Pod) bool {
	warming := slices.ContainsFunc(h.agents, func(ds *appsv1.DaemonSet) bool { return !podutil.IsPodReady(h.newest(build.DaemonPod(ds, node).Pod)) })
	return warming && slices.ContainsFunc(h.api.pods(), func(other corev1.Pod) bool {
		return other.Spec.NodeName == "" && other.UID != pod.UID &&
			cmp.Or(cmp.Compare(*pod.Spec.Priority, *other.Spec.Priority), other.CreationTimestamp.Compare(pod.CreationTimestamp.Time)) <= 0
	})
}

func (h *history) checkMessages(forbidden string) {
	for _, pod := range h.api.pods() {
		if pod.Spec.NodeName == "" && !assert.NotRegexp(h, forbidden, messageOf(&pod)) {
			h.fail("default/"+pod.Name, "has a message that does not name the present cause")
		}
	}
}

// checkRecovery makes every agent ready. Then the plugin must have nothing left to do or to say.
func (h *history) checkRecovery() {
	if h.Failed() {
		return
	}
	for _, node := range h.nodes {
		for _, ds := range h.agents {
			h.startAgent(node, ds)
		}
	}
	h.wait(2 * calm)
	h.checkWaitingPods()
	h.checkMessages(`agent|daemongate:`)
	held, parked := h.plugin.board.Count(h.plugin.profile)
	assert.Equal(h, [3]int{}, [3]int{len(h.held()), held, parked}, "pods in Permit, and pods counted as held and as parked")

	cycles := h.cycles()
	h.wait(10 * calm)
	assert.Equal(h, cycles, h.cycles(), "pods are tried again for no reason")

	pods := h.api.pods()
	for i := range pods {
		require.NoError(h, h.api.remove(&pods[i]))
	}
	h.wait(calm)
	assert.Empty(h, h.plugin.board.Waits(h.plugin.profile), "a deleted pod is remembered")
}

func (h *history) checkDecisions() {
	seen := h.api.observer
	// The last check before a bind reads the informers' caches, so no handler's lag excuses an early one.
	for _, b := range observer.Early(seen.Bindings(config.SchedulerName)) {
		if b.NeverReady || b.Lag > 0 {
			h.fail(b.Pod, fmt.Sprintf("went to %s without %v", b.Node, b.Unready))
		}
	}
	for _, v := range seen.Violations(config.SchedulerName) {
		if v.Lag > h.maxLag {
			h.fail(v.Pod, v.String())
		}
	}
	for _, e := range seen.Evictions(config.SchedulerName, h.preemptAfter) {
		if e.Needless {
			h.fail(e.Pod, "was evicted needlessly from "+e.Node)
		}
	}
}

// telling picks the log lines that say what happened to a pod.
var telling = regexp.MustCompile(`"why"=|Unable to schedule|Successfully bound`)

func (h *history) fail(pod, what string) {
	lines := h.logged(`"name"="` + strings.TrimPrefix(pod, "default/") + `"`)
	lines = slices.DeleteFunc(lines, func(line string) bool { return !telling.MatchString(line) })
	h.Errorf("%s: %s %s\n%s", time.Now().Format(clockFormat), pod, what, strings.Join(lines[max(0, len(lines)-10):], "\n"))
}
