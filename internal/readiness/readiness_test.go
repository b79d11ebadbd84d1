package readiness

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	daemonutil "k8s.io/kubernetes/pkg/controller/daemon/util"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/yaml"

	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/test/build"
)

// scene is one agent, "a", made of the DaemonSets in namespace sys, and one node.
type scene struct {
	testing.TB
	*Tracker
	time    *clocktesting.FakeClock
	ds      *appsv1.DaemonSet
	node    *corev1.Node
	pod     *corev1.Pod
	changes []Change
}

func (s *scene) NodeChanged(c Change) { s.changes = append(s.changes, c) }
func (*scene) DaemonSetsChanged()     {}

func newScene(t testing.TB, fields string) *scene {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte("detect: false\nagents: [{name: a, daemonSets: [{namespace: sys}], " + fields + "}]"))
	require.NoError(t, err)
	compiled, err := policy.Load(data, field.NewPath("args"))
	require.NoError(t, err)
	s := &scene{TB: t, time: clocktesting.NewFakeClock(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))}
	s.Tracker = NewTracker(compiled, s.time, s)
	s.ds = build.Agent("sys/ds").TolerateNone().Select(corev1.LabelOSStable, "linux").DaemonSet()
	s.SetDaemonSet(s.ds)
	s.join("first")
	return s
}

func (s *scene) now() metav1.Time { return metav1.NewTime(s.time.Now()) }

func (s *scene) join(uid types.UID) {
	s.node = build.Node("n").Node
	s.node.UID, s.node.CreationTimestamp, s.node.Status.Conditions[0].LastTransitionTime = uid, s.now(), s.now()
	s.SetNode(s.node)
}

func (s *scene) changeNode(change func(build.NodeBuilder)) {
	s.node = s.node.DeepCopy()
	change(build.NodeBuilder{Node: s.node})
	s.SetNode(s.node)
}

func (s *scene) taint(key string, effect corev1.TaintEffect) {
	s.changeNode(func(n build.NodeBuilder) { n.Taint(key, effect) })
}

func (s *scene) nodeIs(status corev1.ConditionStatus) {
	s.changeNode(func(n build.NodeBuilder) {
		n.Status.Conditions[0].Status, n.Status.Conditions[0].LastTransitionTime = status, s.now()
	})
}

func (s *scene) toWindows() {
	s.changeNode(func(n build.NodeBuilder) { n.Label(corev1.LabelOSStable, "windows") })
}

func (s *scene) reboot() { s.changeNode(func(n build.NodeBuilder) { n.Status.NodeInfo.BootID += "+" }) }

func (s *scene) changePod(change func(*corev1.Pod)) {
	old := s.pod
	if s.pod = old.DeepCopy(); old == nil {
		s.pod = build.DaemonPod(s.ds, "n").Pod
		s.pod.CreationTimestamp = s.now()
	}
	change(s.pod)
	s.SetPod(old, s.pod)
}

func (s *scene) podIs(state build.State) {
	s.changePod(func(p *corev1.Pod) { build.SetStatus(p, state, s.time.Now()) })
}

func (s *scene) ready() { s.podIs(build.Ready) }

func (s *scene) terminate() { s.changePod(func(p *corev1.Pod) { p.DeletionTimestamp = new(s.now()) }) }

func (s *scene) pass(d time.Duration) {
	s.time.Step(d)
	s.Tick()
}

func (s *scene) is(want string) {
	s.Helper()
	_, verdicts := s.Verdicts("n")
	v := verdicts[0]
	got := []string{string(v.State)}
	for _, part := range []string{string(v.Cause), string(v.FailOpen)} {
		if part != "" {
			got = append(got, part)
		}
	}
	require.Equal(s, want, strings.Join(got, ", "))
	require.Equal(s, v.access(), s.Access(s.node, needs.Needs{Agents: policy.Only(0)}), "the index must agree with the verdict")
}

func TestAnOldNodeWithNoAgentPodMayWellHaveHadOne(t *testing.T) {
	for age, want := range map[time.Duration]bool{10 * time.Minute: true, 24 * time.Hour: false} {
		s := newScene(t, "")
		s.time.Step(age)
		s.Start()
		_, verdicts := s.Verdicts("n")
		assert.Equal(t, want, verdicts[0].NeverReady, age)
	}
}

func TestVerdicts(t *testing.T) {
	const driver = "csiDriver: disk"
	for name, c := range map[string]struct {
		fields string
		story  func(*scene)
		want   string
	}{
		"no pod yet":    {"", func(*scene) {}, "warming, no pod"},
		"Pending":       {"", func(s *scene) { s.changePod(func(*corev1.Pod) {}) }, "warming, Pending"},
		"probe failing": {"", func(s *scene) { s.podIs(build.ProbeFailing) }, "warming, probe failing"},
		"crashing":      {"", func(s *scene) { s.podIs(build.CrashLoopBackOff) }, "warming, CrashLoopBackOff"},
		"no image":      {"", func(s *scene) { s.podIs(build.ImagePullBackOff) }, "warming, ImagePullBackOff"},
		"no room": {"", func(s *scene) {
			s.changePod(func(p *corev1.Pod) {
				p.Spec.NodeName, p.Spec.Affinity = "", daemonutil.ReplaceDaemonSetPodNodeNameNodeAffinity(nil, "n")
				p.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Message: "0/1 nodes are available: 1 Insufficient cpu."}}
			})
		}, "warming, no room"},
		"ready":       {"", (*scene).ready, "ready"},
		"terminating": {"", func(s *scene) { s.ready(); s.terminate() }, "warming, terminating"},
		"deleted":     {"", func(s *scene) { s.ready(); s.DeletePod(s.pod) }, "warming, no pod"},
		"orphaned":    {"", func(s *scene) { s.ready(); s.changePod(func(p *corev1.Pod) { p.OwnerReferences = nil }) }, "warming, no pod"},
		"a tenant's pod that claims the DaemonSet": {"", func(s *scene) {
			s.SetPod(nil, build.DaemonPod(s.ds, "n").Status(build.Ready, s.time.Now()).With(func(p *corev1.Pod) { p.Namespace = "tenant" }).Pod)
		}, "warming, no pod"},
		"each match must be ready": {"", func(s *scene) { s.ready(); s.SetDaemonSet(build.Agent("sys/second").DaemonSet()) }, "warming, no pod"},
		"stuck":                    {"", func(s *scene) { s.pass(5 * time.Minute) }, "stuck, no pod"},
		"its own stuckAfter":       {"stuckAfter: 1h", func(s *scene) { s.pass(5 * time.Minute) }, "warming, no pod"},
		"a rollout on an old node": {"", func(s *scene) { s.ready(); s.pass(time.Hour); s.DeletePod(s.pod) }, "warming, no pod"},

		"never runs there":             {"", (*scene).toWindows, "ready"},
		"never runs there, nodes: All": {"nodes: All, maxNodeAge: 1s", func(s *scene) { s.toWindows(); s.pass(time.Hour) }, "excluded"},
		"excluded and not Ready": {"nodes: All, maxNodeAge: 1s", func(s *scene) {
			s.toWindows()
			s.nodeIs(corev1.ConditionFalse)
			s.pass(time.Minute)
		}, "warming, node not Ready"},
		"kept off by a taint":        {"", func(s *scene) { s.taint("gpu", corev1.TaintEffectNoSchedule) }, "ready"},
		"kept there despite a taint": {"", func(s *scene) { s.podIs(build.ProbeFailing); s.taint("gpu", corev1.TaintEffectNoSchedule) }, "warming, probe failing"},
		"kept off by a taint before it lands": {"", func(s *scene) {
			s.changePod(func(p *corev1.Pod) {
				p.Spec.NodeName, p.Spec.Affinity = "", daemonutil.ReplaceDaemonSetPodNodeNameNodeAffinity(nil, "n")
			})
			s.taint("gpu", corev1.TaintEffectNoSchedule)
		}, "ready"},
		"evicted by a taint": {"", func(s *scene) { s.podIs(build.ProbeFailing); s.taint("gpu", corev1.TaintEffectNoExecute) }, "ready"},
		"a transient taint":  {"", func(s *scene) { s.taint("node.cilium.io/agent-not-ready", corev1.TaintEffectNoExecute) }, "warming, no pod"},
		"a template that comes to match": {"", func(s *scene) {
			s.toWindows()
			s.ds = s.ds.DeepCopy()
			s.ds.Spec.Template.Spec.NodeSelector, s.ds.Generation = nil, 2
			s.SetDaemonSet(s.ds)
		}, "warming, no pod"},

		"node not Ready":            {"", func(s *scene) { s.ready(); s.nodeIs(corev1.ConditionFalse) }, "warming, node not Ready"},
		"not Ready for a bad agent": {"", func(s *scene) { s.podIs(build.ImagePullBackOff); s.nodeIs(corev1.ConditionFalse) }, "warming, ImagePullBackOff"},
		"kubelet gone":              {"", func(s *scene) { s.podIs(build.ProbeFailing); s.nodeIs(corev1.ConditionUnknown) }, "warming, node not Ready"},
		"unregistered":              {"", func(s *scene) { s.ready(); s.taint(unregisteredTaint, corev1.TaintEffectNoExecute) }, "warming, " + string(NodeUnregistered)},
		"its labels may yet change": {"", func(s *scene) { s.toWindows(); s.taint(uninitializedTaint, corev1.TaintEffectNoSchedule) }, "warming, " + string(NodeUninitialized)},

		"missing":            {"", func(s *scene) { s.DeleteDaemonSet(s.ds); s.pass(time.Hour) }, "missing"},
		"optional":           {"optional: true, " + driver, func(s *scene) { s.DeleteDaemonSet(s.ds); s.nodeIs(corev1.ConditionFalse) }, "ready"},
		"being deleted":      {"optional: true", func(s *scene) { s.ds = s.ds.DeepCopy(); s.ds.DeletionTimestamp = new(s.now()); s.SetDaemonSet(s.ds) }, "ready"},
		"installed late":     {"", func(s *scene) { s.DeleteDaemonSet(s.ds); s.pass(time.Hour); s.SetDaemonSet(s.ds) }, "warming, no pod"},
		"missing fails open": {"failOpenAfter: 1m", func(s *scene) { s.DeleteDaemonSet(s.ds); s.pass(time.Minute) }, "missing, fail_open"},

		"driver not registered":   {driver, func(s *scene) { s.ready(); s.SetCSINode(build.CSINode("n", "other")) }, "warming, driver not registered"},
		"driver registered":       {driver, func(s *scene) { s.SetCSINode(build.CSINode("n", "disk")); s.ready() }, "ready"},
		"driver never runs there": {driver, (*scene).toWindows, "excluded"},
		"an earlier Node's CSINode": {driver, func(s *scene) {
			csiNode := build.CSINode("n", "disk")
			csiNode.OwnerReferences = []metav1.OwnerReference{{Kind: "Node", UID: "earlier"}}
			s.SetCSINode(csiNode)
			s.ready()
		}, "warming, driver not registered"},

		"before failOpenAfter": {"failOpenAfter: 1m", func(s *scene) { s.pass(59 * time.Second) }, "warming, no pod"},
		"failOpenAfter":        {"failOpenAfter: 1m", func(s *scene) { s.pass(time.Minute) }, "stuck, no pod, fail_open"},
		"maxNodeAge":           {"maxNodeAge: 1m", func(s *scene) { s.ready(); s.pass(time.Hour); s.DeletePod(s.pod) }, "warming, no pod, node_age"},
		"maxNodeAge and stuck": {"maxNodeAge: 1m", func(s *scene) { s.pass(time.Hour) }, "stuck, no pod, node_age"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, c.fields)
			s.Start()
			c.story(s)
			s.is(c.want)
		})
	}
}

const settling = "warming, " + string(Settling)

func TestMinReadyStartsAgainAfterAnyBreak(t *testing.T) {
	for name, disturb := range map[string]func(*scene){
		"the agent flaps":        func(s *scene) { s.podIs(build.ProbeFailing); s.ready() },
		"the node flaps":         func(s *scene) { s.nodeIs(corev1.ConditionFalse); s.nodeIs(corev1.ConditionTrue) },
		"the node flaps, unseen": func(s *scene) { s.nodeIs(corev1.ConditionTrue) },
		"the agent flaps, unseen": func(s *scene) {
			s.changePod(func(p *corev1.Pod) {
				build.SetStatus(p, build.ProbeFailing, s.time.Now())
				build.SetStatus(p, build.Ready, s.time.Now())
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, "minReady: 10s")
			s.Start()
			s.ready()
			s.pass(10 * time.Second)
			s.is("ready")
			disturb(s)
			s.pass(9 * time.Second)
			s.is(settling)
			s.pass(time.Second)
			s.is("ready")
		})
	}
}

func TestASurgeIsNoBreak(t *testing.T) {
	s := newScene(t, "minReady: 10s")
	s.Start()
	s.ready()
	s.pass(time.Minute)
	next := build.DaemonPod(s.ds, "n").With(func(p *corev1.Pod) { p.UID = "next" })
	s.SetPod(nil, next.DeepCopy())
	s.is("ready")
	s.SetPod(next.DeepCopy(), next.Status(build.Ready, s.time.Now()).Pod)
	s.terminate()
	s.is("ready")
	s.DeletePod(s.pod)
	s.is("ready")
}

func TestTimestampsAreBelievedAtTheStartOnly(t *testing.T) {
	s := newScene(t, "minReady: 10s")
	s.ready()
	s.time.Step(time.Hour)
	s.Start()
	s.is("ready")

	s.podIs(build.ProbeFailing)
	s.changePod(func(p *corev1.Pod) { build.SetStatus(p, build.Ready, s.time.Now().Add(-time.Hour)) })
	s.is(settling)
}

func TestARestartKeepsANodeStuckButDoesNotFailItOpen(t *testing.T) {
	s := newScene(t, "failOpenAfter: 10m")
	s.podIs(build.CrashLoopBackOff)
	s.time.Step(time.Hour)
	s.Start()
	s.is("stuck, CrashLoopBackOff")
	s.pass(10 * time.Minute)
	s.is("stuck, CrashLoopBackOff, fail_open")
}

func TestACrashLoopIsDatedByItsBackOffWhereEachRestartTurnsThePodReady(t *testing.T) {
	for backoff, want := range map[string]string{"10s": "warming", "5m0s": "stuck", "soon": "warming"} {
		s := newScene(t, "")
		s.ready()
		s.time.Step(time.Hour)
		s.podIs(build.CrashLoopBackOff)
		container := &s.pod.Status.ContainerStatuses[0]
		container.State.Waiting.Message = "back-off " + backoff + " restarting failed container=main"
		container.LastTerminationState.Terminated = &corev1.ContainerStateTerminated{FinishedAt: s.now()}
		s.StartFromTimestamps()
		s.is(want + ", CrashLoopBackOff")
	}
}

func TestAnOlderReadyIsDoubtedUntilThePodReportsOrTimePasses(t *testing.T) {
	restarts := map[string]func(*scene){
		"reboot":               func(s *scene) { s.Start(); s.reboot() },
		"made again":           func(s *scene) { s.Start(); s.DeleteNode(s.node); s.join("second") },
		"made again, unseen":   func(s *scene) { s.Start(); s.join("second") },
		"made before we start": func(s *scene) { s.join("second"); s.DeletePod(s.pod); s.SetPod(nil, s.pod); s.Start() },
		"reboot, heard of before the older Ready": func(s *scene) {
			s.Start()
			s.podIs(build.ProbeFailing)
			s.changeNode(func(n build.NodeBuilder) { build.Reboot(n.Node, s.time.Now()) })
			s.ready()
		},
		"made again in the second of the Ready": func(s *scene) {
			s.Start()
			s.podIs(build.ProbeFailing)
			s.DeleteNode(s.node)
			s.ready()
			s.join("second")
		},
		"made in the second of the Ready, before we start": func(s *scene) {
			s.podIs(build.ProbeFailing)
			s.ready()
			s.join("second")
			s.DeletePod(s.pod)
			s.SetPod(nil, s.pod)
			s.Start()
		},
	}
	ends := map[string]func(*scene){
		"a fresh report": func(s *scene) { s.podIs(build.ProbeFailing); s.ready() },
		"time":           func(s *scene) { s.pass(time.Second) },
		"time, noticed through another pod": func(s *scene) {
			s.time.Step(time.Second)
			s.SetPod(nil, build.DaemonPod(build.Agent("other/ds").DaemonSet(), "n").Pod)
		},
	}
	for name, restart := range restarts {
		for how, end := range ends {
			t.Run(name+"/"+how, func(t *testing.T) {
				s := newScene(t, "")
				s.ready()
				s.time.Step(time.Hour)
				restart(s)
				s.pass(doubtPeriod - time.Second)
				s.ready()
				s.is("warming, " + string(StaleReady))
				end(s)
				s.is("ready")
			})
		}
	}
}

func TestDaemonSetPodsNeedNoReadyNode(t *testing.T) {
	s := newScene(t, "")
	s.Start()
	s.nodeIs(corev1.ConditionFalse)
	daemon := needs.Needs{Agents: policy.Only(0), Daemon: true}
	assert.Equal(t, Holdable, s.Access(s.node, daemon))
	s.ready()
	assert.Equal(t, Open, s.Access(s.node, daemon))
	assert.Equal(t, policy.Only(0), s.lastVerdictChange().Improved)
	assert.Equal(t, Holdable, s.Access(s.node, needs.Needs{Agents: policy.Only(0)}))
}

func TestAnUnknownNodeIsClosed(t *testing.T) {
	s := newScene(t, "")
	s.Start()
	s.ready()
	namesake := build.Node("n").Node
	assert.Equal(t, Closed, s.Access(namesake, needs.Needs{Agents: policy.Only(0)}))
	assert.Equal(t, NodeUnknown, s.Blockers(namesake, needs.Needs{Agents: policy.Only(0)})[0].Cause)
}

func TestStatusUpdatesCostNoVerdicts(t *testing.T) {
	s := newScene(t, "")
	s.Start()
	s.changes = nil
	s.ds = s.ds.DeepCopy()
	s.ds.Status.NumberReady++
	s.SetDaemonSet(s.ds)
	s.changeNode(func(n build.NodeBuilder) { n.Status.Conditions[0].LastHeartbeatTime = s.now() })
	assert.Empty(t, s.changes)
}

func TestOnlyAnAgentsFirstStartOnANewNodeCounts(t *testing.T) {
	s := newScene(t, "")
	s.Start()
	starts := func() (count int) {
		for _, c := range s.changes {
			count += len(slices.Collect(c.Started.Each()))
		}
		return count
	}
	s.ready()
	assert.Zero(t, starts(), "the node was there before us")

	s.join("second")
	for range 2 {
		s.podIs(build.ProbeFailing)
		s.ready()
	}
	assert.Equal(t, 1, starts())
}

// BenchmarkAgentChange must give the same time for both sizes.
func BenchmarkAgentChange(b *testing.B) {
	for _, size := range []int{500, 5000} {
		b.Run(fmt.Sprintf("nodes=%d", size), func(b *testing.B) {
			s := newScene(b, "")
			s.listener = nil
			var versions [][2]*corev1.Pod
			for agent := range 10 {
				ds := build.Agent(fmt.Sprintf("sys/agent-%d", agent)).DaemonSet()
				s.SetDaemonSet(ds)
				for i := range size {
					node := build.Node(fmt.Sprintf("node-%d", i)).Node
					pod := func(state build.State) *corev1.Pod {
						return build.DaemonPod(ds, node.Name).Status(state, s.time.Now()).Pod
					}
					s.SetNode(node)
					s.SetPod(nil, pod(build.Ready))
					if agent == 0 {
						versions = append(versions, [2]*corev1.Pod{pod(build.Ready), pod(build.ProbeFailing)})
					}
				}
			}
			s.DeleteDaemonSet(s.ds)
			s.Start()
			for i := 0; b.Loop(); i++ {
				pods := versions[i/2%size]
				s.SetPod(pods[i%2], pods[1-i%2])
			}
		})
	}
}

func (s *scene) lastVerdictChange() Change {
	changes := slices.DeleteFunc(slices.Clone(s.changes), Change.KeptRoom)
	return changes[len(changes)-1]
}
