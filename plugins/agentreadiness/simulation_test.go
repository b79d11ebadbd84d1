package agentreadiness

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/pkg/policy"
	"github.com/daemongate/daemongate/test/build"
)

var histories = flag.Int("histories", 2000, "how many seeded histories TestSimulation runs")

// TestSimulation plays random histories of a small cluster against the model.
// Run one again with -run 'TestSimulation/seed=N$'.
func TestSimulation(t *testing.T) {
	var policies []*policy.Policy
	for _, holdTimeout := range []string{"0s", "5s", "10m", "10m"} {
		policies = append(policies, compile(t, "holdTimeout: "+holdTimeout+simulatedAgents))
	}
	var releases, binds int
	for seed := range *histories {
		t.Run(fmt.Sprintf("seed=%d", seed), func(t *testing.T) {
			s := newSimulation(t, policies[seed%len(policies)], uint64(seed))
			s.play()
			releases, binds = releases+s.releases, binds+s.binds
		})
	}
	t.Logf("%d binds, %d of them released from a hold", binds, releases)
	assert.Positive(t, releases, "the histories must exercise holds")
}

type simulation struct {
	*world
	model           *model
	random          *rand.Rand
	releases, binds int
}

var simulatedSets = []string{"cni", "mesh", "disk", "logs"}

func newSimulation(t *testing.T, compiled *policy.Policy, seed uint64) *simulation {
	t.Helper()
	s := &simulation{world: newWorld(t, compiled), random: rand.New(rand.NewPCG(seed, 1))}
	s.model = newModel(s.world)
	s.changed = s.model.update
	s.framework.allowed = func(pod *corev1.Pod, node string) {
		s.releases++
		require.True(t, s.model.open(s.get(pod), s.cluster.node(node), false), "%s was released onto %s: %s", pod.Name, node, describe{s, pod, node})
	}
	s.framework.binding = func(pod *corev1.Pod, node string) {
		s.binds++
		require.True(t, s.model.open(pod, s.cluster.node(node), true), "%s was bound to %s: %s", pod.Name, node, describe{s, pod, node})
	}
	for _, name := range simulatedSets {
		s.install(name)
	}
	return s
}

// describe is formatted only when a check fails.
type describe struct {
	*simulation
	pod  *corev1.Pod
	node string
}

func (d describe) String() string {
	node, verdicts := d.tracker.Verdicts(d.node)
	var unready []string
	for _, agent := range d.model.needs(d.get(d.pod)) {
		if node == nil || !d.model.ready(agent, node) {
			unready = append(unready, agent)
		}
	}
	return fmt.Sprintf("the model has %v unready, and the tracker says %q", unready, verdictTexts(verdicts))
}

func (s *simulation) play() {
	for range 60 {
		s.act()
		// Stop in a random gap, so that the next change finds work half done.
		for range s.random.IntN(6) {
			pick(s, []func(){
				func() { s.reviewNodes() }, func() { s.wakeAndMove() }, func() { s.framework.register() },
				func() { s.framework.finish() }, func() { s.framework.cycle() }, func() { s.framework.cycle() },
			})()
		}
		if s.random.IntN(4) == 0 {
			s.settle()
			s.wait(time.Second)
			s.checkNoneWaitsInVain(false)
		}
	}
	s.wait(maxMoveBackoff + 5*time.Second)
	s.checkNoneWaitsInVain(true)
	s.checkNothingIsLeft()
}

func pick[T any](s *simulation, from []T) T { return from[s.random.IntN(len(from))] }

func (s *simulation) chance(oneIn int) bool { return s.random.IntN(oneIn) == 0 }

func (s *simulation) act() {
	name := "node-" + strconv.Itoa(s.random.IntN(3))
	switch n := s.random.IntN(100); {
	case n < 22:
		s.createPod()
	case n < 34:
		s.changePod()
	case n < 37:
		s.put(build.Namespace(metav1.NamespaceDefault, "mesh", pick(s, []string{"on", "off"})))
	case n < 40:
		s.replaceDaemonSet(pick(s, simulatedSets))
	case n < 46:
		s.wait(time.Duration(s.random.IntN(20)) * time.Second)
	case s.cluster.node(name) == nil:
		s.put(build.Node(name).CPU("3").Label("pool", pick(s, []string{"a", "a", "b"})).Node)
	case n < 60:
		s.disturbNode(name)
	case n < 66:
		if s.chance(4) {
			s.remove(build.CSINode(name))
		} else {
			s.put(build.CSINode(name, "disk.example.com"))
		}
	default:
		s.disturbAgents(name)
	}
}

func (s *simulation) install(name string) {
	agent := build.Agent("kube-system/" + name)
	if name == "mesh" || name == "logs" {
		agent.Select("pool", "a")
	}
	ds := agent.DaemonSet()
	ds.UID = ""
	s.put(ds)
}

func (s *simulation) replaceDaemonSet(name string) {
	if ds := s.model.sets[name]; ds != nil {
		if s.remove(ds); s.chance(3) {
			return
		}
	}
	s.install(name)
}

func (s *simulation) createPod() {
	s.serial++
	pod := build.Pod("pod-" + strconv.Itoa(s.serial)).CPU(pick(s, []string{"500m", "1"}))
	for _, maybe := range []func(){
		func() { pod.Label("host", "") }, func() { pod.InlineCSI("disk.example.com") }, func() { pod.TolerateAll() },
		func() { pod.Select("pool", "a") }, func() { pod.Label(coschedulingLabel, "never-held") },
		func() { pod.Annotate("daemongate.io/requires", "kube-system/logs") },
	} {
		if s.chance(5) {
			maybe()
		}
	}
	s.put(pod.Pod)
}

func (s *simulation) changePod() {
	pods := slices.DeleteFunc(list[*corev1.Pod](s.world), func(p *corev1.Pod) bool { return p.Namespace != metav1.NamespaceDefault })
	switch {
	case len(pods) == 0:
	case s.chance(3):
		s.put(build.PodBuilder{Pod: pick(s, pods).DeepCopy()}.Annotate("daemongate.io/skip", pick(s, []string{"", "cni", "disk"})).Pod)
	default:
		s.remove(pick(s, pods))
	}
}

func (s *simulation) disturbNode(name string) {
	if s.chance(6) {
		s.remove(s.cluster.node(name))
		return
	}
	s.changeNode(name, pick(s, []func(*corev1.Node){
		func(n *corev1.Node) { n.Status.NodeInfo.BootID += "+" },
		func(n *corev1.Node) { n.Spec.Unschedulable = true },
		func(n *corev1.Node) { n.Labels["pool"] = pick(s, []string{"a", "b"}) },
		func(n *corev1.Node) { n.Status.Conditions[0].Status = corev1.ConditionFalse },
		func(n *corev1.Node) {
			n.Spec.Taints = []corev1.Taint{{Key: "karpenter.sh/unregistered", Effect: corev1.TaintEffectNoExecute}}
		},
		heal, heal, heal, heal,
	}))
}

func heal(n *corev1.Node) {
	n.Spec, n.Status.Conditions[0].Status = corev1.NodeSpec{}, corev1.ConditionTrue
}

func (s *simulation) disturbAgents(node string) {
	for _, ds := range list[*appsv1.DaemonSet](s.world) {
		switch n := s.random.IntN(12); {
		case n < 6:
			s.agentIs(build.Ready, node, ds)
		case n < 8:
			s.agentIs(build.CrashLoopBackOff, node, ds)
		case n < 9:
			s.remove(build.DaemonPod(ds, node).Pod)
		}
	}
}

// checkNoneWaitsInVain looks for a pod that has an open node with room. Moving
// a held pod to another node may be backing off, unless patience is over.
func (s *simulation) checkNoneWaitsInVain(patienceIsOver bool) {
	for _, pod := range list[*corev1.Pod](s.world) {
		if pod.Spec.NodeName != "" {
			continue
		}
		held := s.framework.attempts[pod.UID]
		if held != nil {
			require.False(s, s.model.open(pod, s.cluster.node(held.node), true), "%s is held on %s, which is open", pod.Name, held.node)
		}
		for _, info := range s.framework.snapshot() {
			if (held == nil || patienceIsOver) && s.framework.fits(pod, info) {
				require.False(s, s.model.open(pod, info.Node(), held == nil),
					"%s waits although %s is open: %s", pod.Name, info.Node().Name, s.framework.messages[pod.UID])
			}
		}
	}
}

func removeAll[T metav1.Object](s *simulation) {
	for _, object := range list[T](s.world) {
		s.remove(object)
	}
}

func (s *simulation) checkNothingIsLeft() {
	removals := []func(*simulation){removeAll[*corev1.Pod], removeAll[*corev1.Node], removeAll[*storagev1.CSINode], removeAll[*appsv1.DaemonSet]}
	for _, i := range s.random.Perm(len(removals)) {
		removals[i](s)
	}
	s.wait(time.Second)
	assert.Zero(s, s.ledger.heldPods())
	assert.Zero(s, s.tracker.Tick())
	assert.Zero(s, s.reviewNodes())
	for _, owner := range []reflect.Value{reflect.ValueOf(s.ledger).Elem(), reflect.ValueOf(s.tracker).Elem()} {
		for field, value := range owner.Fields() {
			if value.Kind() == reflect.Map {
				assert.Zero(s, value.Len(), "%s.%s", owner.Type(), field.Name)
			}
		}
	}
}
