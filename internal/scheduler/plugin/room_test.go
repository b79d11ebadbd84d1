package plugin

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/test/build"
)

const keptForLogs = "node(s) that keep room for DaemonSet logging/logs"

func logs() build.PodBuilder { return build.Agent("logging/logs").CPU("1") }

// withRoomKept has one ready node of four CPUs, on which the DaemonSet's pod has not landed.
func withRoomKept(t *testing.T, ds *appsv1.DaemonSet, story func(*world)) {
	t.Helper()
	inWorld(t, setup{}, func(w *world) {
		w.create(ds, build.PendingDaemonPod(ds, "elsewhere"))
		w.wait(time.Second)
		w.create(build.Node("node"))
		w.wait(2 * time.Second)
		story(w)
	})
}

func (w *world) bound(pods []*corev1.Pod) (count int) {
	for _, pod := range pods {
		if w.nodeOf(pod) != "" {
			count++
		}
	}
	return count
}

func TestAPodThatKeptRoomStopsIsBoundOnceThereIsRoom(t *testing.T) {
	ds := logs().DaemonSet()
	for name, free := range map[string]func(*world, []*corev1.Pod){
		"it expires":            func(w *world, _ []*corev1.Pod) { w.wait(5 * time.Minute) },
		"the DaemonSet goes":    func(w *world, _ []*corev1.Pod) { require.NoError(w, w.api.remove(ds)) },
		"another pod goes":      func(w *world, pods []*corev1.Pod) { require.NoError(w, w.api.remove(pods[0])) },
		"its pod lands smaller": func(w *world, _ []*corev1.Pod) { w.create(build.DaemonPod(ds, "node").CPU("0")) },
		"another pod shrinks": func(w *world, pods []*corev1.Pod) {
			edit(w, pods[0], func(pod *corev1.Pod) { build.PodBuilder{Pod: pod}.CPU("0") })
		},
		"the node grows": func(w *world, _ []*corev1.Pod) {
			edit(w, build.Node("node").Node, func(n *corev1.Node) { build.NodeBuilder{Node: n}.CPU("5") })
		},
	} {
		for _, pluginFirst := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, plugin hears first: %t", name, pluginFirst), func(t *testing.T) {
				withRoomKept(t, ds, func(w *world) {
					first, last := w.submit(3, build.Pod("web").CPU("1")), w.submit(1, build.Pod("last").CPU("1"))[0]
					w.wait(time.Minute)
					assert.Equal(w, 3, w.bound(first), "no pod waits for the DaemonSet itself")
					require.Contains(w, messageOf(w.newest(last)), keptForLogs)

					lagging, within := w.pluginHandlers, 10*time.Millisecond
					if pluginFirst {
						// The offer comes before the scheduler's cache has the room, so it takes the second look.
						lagging, within = w.handlers[len(w.pluginHandlers):], time.Second+within
					}
					for _, h := range lagging {
						h.stall(time.Millisecond)
					}
					free(w, first)
					w.wait(within)
					assert.Equal(w, "node", w.nodeOf(last))
				})
			})
		}
	}
}

func TestHostPortsAreKeptToo(t *testing.T) {
	withRoomKept(t, logs().HostPort(80).DaemonSet(), func(w *world) {
		assert.Contains(w, messageOf(w.newest(w.submit(1, build.Pod("same").HostPort(80))[0])), keptForLogs)
		assert.Equal(w, 1, w.bound(w.submit(1, build.Pod("other").HostPort(81))))
	})
}

func TestTheMessageChangesOnceTheDaemonSetsPodHasLanded(t *testing.T) {
	ds := logs().DaemonSet()
	withRoomKept(t, ds, func(w *world) {
		pod := w.submit(1, build.Pod("web").CPU("4"))[0]
		w.create(build.DaemonPod(ds, "node"))
		w.wait(5 * time.Second)
		assert.Contains(w, messageOf(w.newest(pod)), "Insufficient cpu")
	})
}

func TestRoomIsKeptWhicheverHandlerLags(t *testing.T) {
	ds := logs().Select("pool", "a").DaemonSet()
	for name, c := range map[string]struct {
		pluginLags bool
		change     func(*world)
	}{
		"a new node":  {true, func(w *world) { w.create(build.Node("new").Label("pool", "a")) }},
		"a new label": {true, func(w *world) { edit(w, build.Node("node").Node, func(n *corev1.Node) { n.Labels["pool"] = "a" }) }},
		"a landing": {false, func(w *world) {
			w.create(build.DaemonPod(ds, "node"))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			withRoomKept(t, ds, func(w *world) {
				pods := w.submit(4, build.Pod("web").CPU("1").Select("pool", "a").Select("open", "yes"))
				if !c.pluginLags {
					edit(w, build.Node("node").Node, func(n *corev1.Node) { n.Labels["pool"] = "a" })
					w.wait(time.Second)
				}
				// The scheduler's handler of nodes stays current, or it would bind nothing.
				lagging := []*laggingHandler{w.handlers[len(w.pluginHandlers)]}
				if c.pluginLags {
					lagging = w.pluginHandlers
				}
				for _, h := range lagging {
					h.stall(5 * time.Second)
				}
				c.change(w)
				for _, name := range []string{"node", "new"} {
					_, _ = change(w.api, build.Node(name).Node, func(n *corev1.Node) error { n.Labels["open"] = "yes"; return nil })
				}
				w.wait(time.Minute)
				assert.Equal(w, 3, w.bound(pods))
			})
		})
	}
}

func TestTwoDaemonSetsDoNotKeepEachOtherOut(t *testing.T) {
	system, tenant := build.Agent("kube-system/proxy").CPU("1").PriorityClass("system-node-critical").DaemonSet(), logs().DaemonSet()
	inWorld(t, setup{}, func(w *world) {
		w.create(tenant, system)
		w.wait(time.Second)
		w.create(build.Node("node"), build.Pod("web").CPU("3").On("node"))
		w.wait(2 * time.Second)
		second, first := build.PendingDaemonPod(tenant, "node").Scheduler("daemongate"), build.PendingDaemonPod(system, "node").Scheduler("daemongate").Priority(2e9)
		w.create(second, first)
		w.wait(time.Second)
		assert.Equal(w, "node", w.nodeOf(first.Pod))
		assert.Empty(w, w.nodeOf(second.Pod))
	})
}

func TestNoRoomIsKeptWhenThatIsOffOrInAuditMode(t *testing.T) {
	for _, args := range []string{"daemonSetRoom: 0s", "mode: Audit"} {
		inWorld(t, setup{args: args}, func(w *world) {
			w.create(logs().DaemonSet())
			w.wait(time.Second)
			w.create(build.Node("node"))
			w.wait(2 * time.Second)
			assert.Equal(w, 4, w.bound(w.submit(4, build.Pod("web").CPU("1"))), args)
		})
	}
}

func TestAReleaseLeavesRoomForADaemonSetThatALateLabelBrings(t *testing.T) {
	inWorld(t, setup{args: cniArgs}, func(w *world) {
		cni := agent("cni")
		w.create(cni, logs().Select("logs", "on").DaemonSet())
		w.join(build.Node("new"), build.ProbeFailing, cni)
		w.wait(time.Second)
		pods := w.submit(4, build.Pod("web").CPU("1"))
		require.Len(w, w.held(), 4)
		edit(w, build.Node("new").Node, func(n *corev1.Node) { n.Labels["logs"] = "on" })
		w.wait(time.Millisecond)
		w.agentIs(build.Ready, "new", cni)
		w.wait(20 * time.Second)
		assert.Equal(w, 3, w.bound(pods))
	})
}
