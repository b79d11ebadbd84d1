package plugin

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/daemongate/daemongate/test/build"
)

// No DaemonSet controller runs here, so a DaemonSet is refused unless its story gives it pods.

func (w *world) isThere(pod build.PodBuilder) bool {
	_, err := get(w.api, pod.Pod)
	return err == nil
}

// tenantBeside has ten nodes that each run a pod of 2 CPUs, and a tenant's DaemonSet that came before them or long after.
func tenantBeside(t *testing.T, namespace *corev1.Namespace, ds *appsv1.DaemonSet, story func(w *world, running []build.PodBuilder)) {
	t.Helper()
	for _, nodesAreNew := range []bool{false, true} {
		inWorld(t, setup{}, func(w *world) {
			w.create(namespace)
			if nodesAreNew {
				w.create(ds)
			}
			w.wait(time.Second)
			var running []build.PodBuilder
			for i := range 10 {
				name := fmt.Sprint("node-", i)
				running = append(running, build.Pod(name).CPU("2").Priority(0).On(name))
				w.create(build.Node(name), running[i])
			}
			if !nodesAreNew {
				w.wait(6 * time.Minute)
				w.create(ds)
			}
			w.wait(time.Second)
			story(w, running)
		})
	}
}

func TestARefusedDaemonSetGetsNoPodEvicted(t *testing.T) {
	for _, level := range []string{"restricted", "privileged"} {
		t.Run(level, func(t *testing.T) {
			tenantBeside(t, build.NamespaceAt(level, "tenant"), build.Pod("tenant/ds").CPU("500m").DaemonSet(), func(w *world, running []build.PodBuilder) {
				assert.Equal(w, 10, w.bound(w.submit(10, build.Pod("urgent").CPU("2").Priority(100))))
				w.wait(time.Minute)
				for _, pod := range running {
					assert.True(w, w.isThere(pod), pod.Name)
				}
			})
		})
	}
}

func TestARefusedDaemonSetTakesNoHostPort(t *testing.T) {
	tenantBeside(t, build.NamespaceAt("baseline", "tenant"), build.Pod("tenant/ds").HostPort(443).DaemonSet(), func(w *world, _ []build.PodBuilder) {
		assert.Equal(w, 10, w.bound(w.submit(10, build.Pod("ingress").HostPort(443))))
	})
}

func TestATenantCannotPoseAsAPreset(t *testing.T) {
	for name, c := range map[string]struct {
		args, level string
		template    build.PodBuilder
		// hasPod gives it a pod without host access, as its owner could.
		hasPod bool
	}{
		"no host access":               {"", "privileged", build.Pod("cilium/cilium"), true},
		"refused by Pod Security":      {"", "baseline", build.Agent("kube-flannel/kube-flannel-ds"), false},
		"refused, with a forged pod":   {"", "baseline", build.Agent("cilium/cilium"), true},
		"refused by something else":    {"", "privileged", build.Agent("cilium/cilium"), false},
		"beside the preset, as listed": {"agents: [{preset: cilium}]", "baseline", build.Agent("cilium/cilium"), true},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, setup{args: c.args}, func(w *world) {
				cilium := agent("cilium")
				w.create(cilium, build.NamespaceAt(c.level, c.template.Namespace))
				w.join(build.Node("node"), build.Ready, cilium)
				w.wait(6 * time.Minute)
				for round := range 3 {
					ds := c.template.DaemonSet()
					ds.UID += types.UID(fmt.Sprint(round))
					forged := build.DaemonPod(ds, "node").PodNetwork()
					w.create(ds)
					if c.hasPod {
						w.create(forged)
					}
					w.wait(time.Second)
					assert.Equal(w, 1, w.bound(w.submit(1, build.Pod(fmt.Sprint("web", round)))))
					assert.Equal(w, 1, w.bound(w.submit(1, build.Pod(fmt.Sprint("operator", round)).Annotate("daemongate.io/bootstrap", "true"))))
					require.NoError(w, w.api.remove(ds))
					_ = w.api.remove(forged.Pod)
				}
			})
		})
	}
}

func TestAPoolThatScalesFromZeroStaysGatedUnlessNoPodEverComes(t *testing.T) {
	for _, podComes := range []bool{true, false} {
		inWorld(t, setup{}, func(w *world) {
			cilium := build.Agent("cilium/cilium").DaemonSet()
			w.create(cilium)
			w.wait(6 * time.Minute)
			w.create(build.Node("first"))
			web := w.submit(1, build.Pod("web"))
			w.wait(29 * time.Second)
			require.Zero(w, w.bound(web))
			if podComes {
				w.create(build.DaemonPod(cilium, "first"))
			}
			w.wait(3 * time.Second)
			assert.Equal(w, podComes, w.bound(web) == 0)
		})
	}
}

func TestADaemonSetThatIsMadeAgainLeavesNoGap(t *testing.T) {
	for _, name := range []string{"kube-system/cilium", "cilium/cilium"} {
		inWorld(t, setup{}, func(w *world) {
			cilium := build.Agent(name).DaemonSet()
			remove := func() {
				require.NoError(w, w.api.remove(cilium))
				require.NoError(w, w.api.remove(build.DaemonPod(cilium, "node").Pod))
				w.wait(time.Millisecond)
			}
			w.create(cilium)
			w.join(build.Node("node"), build.Ready, cilium)
			w.wait(6 * time.Minute)

			remove()
			web := w.submit(1, build.Pod("web"))
			w.wait(30 * time.Second)
			require.Zero(w, w.bound(web))
			assert.Contains(w, messageOf(w.newest(web[0])), "deleted a moment ago")
			cilium.UID += "-again"
			w.create(cilium)
			w.wait(10 * time.Second)
			w.create(build.DaemonPod(cilium, "node"))
			w.wait(time.Minute)
			require.Zero(w, w.bound(web))

			remove()
			w.wait(40 * time.Second)
			assert.Equal(w, 1, w.bound(web), "a real uninstall ends the need")
		})
	}
}

func TestPreemptionTakesADaemonSetsPodByItsPriorityUnlessThePodNeedsIt(t *testing.T) {
	for name, c := range map[string]struct {
		daemon, urgent build.PodBuilder
		victim         string
	}{
		"no agent":                {logs(), build.Pod("urgent"), "logs-node"},
		"an agent it can spare":   {build.Agent("kube-system/cilium").CPU("1"), build.Pod("urgent").HostNetwork(), "cilium-node"},
		"an agent that it needs":  {build.Agent("kube-system/cilium").CPU("1"), build.Pod("urgent"), "other"},
		"one that it has to have": {logs(), build.Pod("urgent").Annotate("daemongate.io/requires", "logging/logs"), "other"},
	} {
		t.Run(name, func(t *testing.T) {
			inWorld(t, setup{}, func(w *world) {
				ds := c.daemon.DaemonSet()
				running := []build.PodBuilder{build.DaemonPod(ds, "node").Priority(-10).Status(build.Ready, time.Now()), build.Pod("other").CPU("2").Priority(500).On("node")}
				w.create(ds, build.Node("node"), running[0], running[1])
				w.wait(6 * time.Minute)
				urgent := w.submit(1, c.urgent.CPU("2").Priority(1000))
				w.wait(calm)
				for _, pod := range running {
					assert.Equal(w, pod.Name != c.victim, w.isThere(pod), pod.Name)
				}
				assert.Equal(w, 1, w.bound(urgent))
			})
		})
	}
}

func TestNothingIsEvictedAnywhereForRoomThatIsOnlyKept(t *testing.T) {
	inWorld(t, setup{}, func(w *world) {
		ds := logs().Select("pool", "new").Priority(1000).DaemonSet()
		running := []build.PodBuilder{build.Pod("beside").CPU("2").Priority(0).On("new"), build.Pod("elsewhere").CPU("4").Priority(0).On("full")}
		w.create(ds, build.PendingDaemonPod(ds, "new"))
		w.wait(time.Second)
		w.create(build.Node("new").Label("pool", "new"), build.Node("full"), running[0], running[1])
		w.wait(time.Second)

		urgent := w.submit(1, build.Pod("urgent").CPU("2").Priority(100))[0]
		w.wait(4 * time.Minute)
		assert.Contains(w, messageOf(w.newest(urgent)), keptForLogs)
		w.wait(2 * time.Minute)
		assert.Equal(w, "new", w.nodeOf(urgent))
		assert.True(w, w.isThere(running[0]) && w.isThere(running[1]))
	})
}

// Kubernetes 1.37.2 ends the process here.
func TestABoundPodThatWasMadeAgainDuringAWatchsGapIsAnUpdate(t *testing.T) {
	inWorld(t, setup{}, func(w *world) {
		db := build.Pod("db").CPU("4").On("a")
		w.create(build.Node("a"), build.Node("b"), db)
		w.wait(time.Second)
		edit(w, db.Pod, func(pod *corev1.Pod) { pod.UID, pod.Spec.NodeName = "again", "b" })
		w.wait(time.Second)
		assert.Equal(w, "a", w.nodeOf(w.submit(1, build.Pod("web").CPU("4"))[0]))
	})
}
