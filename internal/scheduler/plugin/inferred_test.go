package plugin

import (
	"maps"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/test/build"
)

func TestAPodWaitsOnlyForTheDaemonSetsThatItUses(t *testing.T) {
	inEitherBuild(t, setup{}, func(w *world, _ *appsv1.DaemonSet) {
		tracer, other := build.Agent("kube-system/tracer").Writes("/var/tracer").DaemonSet(), build.Agent("kube-system/other").Writes("/var/other").DaemonSet()
		w.add(tracer, other)
		w.joinAndWait(build.Node("node"), build.ProbeFailing, tracer, other)
		uses, plain := build.Pod("uses").Mounts("/var/tracer/lib").Needs(tracer), build.Pod("plain").Mounts("/var/log").Needs()
		skips := build.Pod("skips").Mounts("/var/tracer").Annotate(needs.SkipAnnotation, "host-path").Needs()
		w.add(uses, plain, skips)
		w.isBound("node", plain, skips)
		w.waits("agent host-path is warming (kube-system/tracer: probe failing)", uses)
		w.agentIs(build.Ready, "node", tracer)
		w.isBound("node", uses)
	})
}

func TestAGuessFailsOpenAndKeepsItsAgentsSettings(t *testing.T) {
	for args, opensAfter := range map[string]time.Duration{
		"stuckAfter: 3m": 3 * time.Minute,
		"agents: [{preset: cni-plugin, failOpenAfter: 2m}]":                                                                          2 * time.Minute,
		"agents: [{name: mesh, daemonSets: [{namespace: kube-system, name: mesh}], pods: {expression: 'false'}, failOpenAfter: 1m}]": time.Minute,
		"agents: [{name: mesh, daemonSets: [{namespace: kube-system, name: mesh}], pods: {expression: 'false'}, nodes: All}]":        5 * time.Minute,
		"agents: [{name: mesh, daemonSets: [{namespace: kube-system, name: mesh}], mode: Audit}]":                                    0,
		"agents: [{name: mesh, optional: true, daemonSets: [{namespace: kube-system}], except: [{namespace: '*'}]}]":                 0,
		"agents: [{preset: cni-plugin, disabled: true}]":                                                                             0,
		"agents: [{preset: cni-plugin, except: [{namespace: kube-system, name: mesh}]}]":                                             0,
	} {
		t.Run(args, func(t *testing.T) {
			inWorld(t, setup{args: "detect: true\n" + args}, func(w *world) {
				mesh, pod := build.Agent("kube-system/mesh").PodNetwork().Writes("/etc/cni/net.d").DaemonSet(), build.Pod("web").Needs()
				w.add(mesh)
				w.joinAndWait(build.Node("node"), build.CrashLoopBackOff, mesh)
				w.add(pod)
				if opensAfter > 0 {
					w.wait(opensAfter - 10*time.Second)
					assert.Empty(w, w.nodeOf(pod.Pod))
				}
				w.wait(15 * time.Second)
				assert.Equal(w, "node", w.nodeOf(pod.Pod))
			})
		})
	}
}

func TestAGuessGetsItsWholeTimeOnceTheNodeIsReady(t *testing.T) {
	inWorld(t, setup{}, func(w *world) {
		cni := build.Agent("kube-system/unheard-of").Writes("/etc/cni/net.d").DaemonSet()
		shipper := build.Pod("kube-system/shipper").Writes("/var/shipper").Needs(cni).DaemonSet()
		w.add(cni, shipper)
		w.joinAndWait(build.Node("slow").NotReady(), build.ProbeFailing, cni)
		w.wait(time.Hour)
		w.changeNode("slow", func(n *corev1.Node) { n.Status, n.Spec.Taints = build.Node("slow").Status, nil })
		pods := []build.PodBuilder{build.Pod("web").Needs(cni), build.PendingDaemonPod(shipper, "slow")}
		w.add(pods[0], pods[1])
		w.wait(time.Minute)
		w.waits("agent cni-plugin is warming", pods...)
		w.agentIs(build.Ready, "slow", cni)
		w.isBound("slow", pods...)
	})
}

func TestGuessesMakeNoDeadlock(t *testing.T) {
	inWorld(t, setup{}, func(w *world) {
		var pods []build.PodBuilder
		sets := []*appsv1.DaemonSet{
			build.Pod("kube-system/a").Writes("/var/a").Mounts("/var/b").Writes("/etc/cni/net.d").Needs().DaemonSet(),
			build.Pod("kube-system/b").Writes("/var/b").Mounts("/var/a").Needs().DaemonSet(),
		}
		w.add(sets[0], sets[1], build.Node("node"))
		for _, ds := range sets {
			pods = append(pods, build.PendingDaemonPod(ds, "node"))
		}
		pods = append(pods, build.Pod("operator").Label("app", "mesh-operator").Mounts("/var/a").Needs())
		w.add(pods[0], pods[1], pods[2])
		w.isBound("node", pods...)
	})
}

func TestATenantsServiceDelaysOnlyThePodsThatNameIt(t *testing.T) {
	inWorld(t, setup{}, func(w *world) {
		collector := build.Pod("collector").CPU("0").Scheduler(corev1.DefaultSchedulerName).DaemonSet()
		service := build.LocalService(collector)
		w.add(collector, service)
		w.joinAndWait(build.Node("node"), build.ProbeFailing, collector)
		dials, plain := build.Pod("dials").CPU("3").Env("OTLP", "collector:4317").Needs(), build.Pod("plain").CPU("3").Needs()
		plain.Env("FILE", "collector.default").Annotate(needs.RequiresAnnotation, "local-endpoint")
		w.add(dials)
		w.waits("agent local-endpoint is warming (default/collector", dials)
		w.add(plain)
		w.isBound("node", plain)
		w.remove(plain)
		w.wait(calm)
		assert.Empty(w, w.nodeOf(dials.Pod))
		w.remove(service)
		w.isBound("node", dials)
	})
}

func TestOnlyADevicePluginThatHasBeenReadyIsWaitedFor(t *testing.T) {
	const nic = "example.com/nic"
	inWorld(t, setup{}, func(w *world) {
		plugin := func(name string) *appsv1.DaemonSet {
			return build.Agent("kube-system/" + name).Writes("/var/lib/kubelet/device-plugins").DaemonSet()
		}
		works, forOtherMachines := plugin("works"), plugin("for-other-machines")
		w.add(works, forOtherMachines)
		w.joinAndWait(build.Node("node").With(func(n *corev1.Node) { n.Status.Allocatable[nic] = resource.MustParse("8") }), build.CrashLoopBackOff, works, forOtherMachines)
		w.agentIs(build.Ready, "node", works)
		first, second := build.Pod("first").Extended(nic).Needs(works), build.Pod("second").Label("app", "shop-webhook").Extended(nic).Needs(works)
		w.add(first)
		w.isBound("node", first)
		w.agentIs(build.ProbeFailing, "node", works)
		w.add(second)
		w.waits("agent device-plugin is warming (kube-system/works", second)
		w.agentIs(build.Ready, "node", works)
		w.isBound("node", second)
	})
}

func TestARuntimeHandlerIsNoGuess(t *testing.T) {
	inEitherBuild(t, setup{}, func(w *world, _ *appsv1.DaemonSet) {
		lists := func(names ...string) func(*corev1.Node) {
			return func(node *corev1.Node) {
				for _, name := range names {
					node.Status.RuntimeHandlers = append(node.Status.RuntimeHandlers, corev1.NodeRuntimeHandler{Name: name})
				}
			}
		}
		sandboxed := func(name, node string) build.PodBuilder {
			return build.Pod(name).Select(corev1.LabelHostname, node).Needs().With(func(pod *corev1.Pod) { pod.Spec.RuntimeClassName = new("sandbox") })
		}
		waits, onSilent := sandboxed("waits", "node"), sandboxed("on-silent", "silent")
		w.add(&nodev1.RuntimeClass{ObjectMeta: metav1.ObjectMeta{Name: "sandbox"}, Handler: "kata"}, build.Node("node").With(lists("runc")), build.Node("silent"), waits, onSilent)
		w.isBound("silent", onSilent)
		w.wait(time.Hour)
		w.waits("agent runtime is stuck (kata: handler not listed by the node)", waits)
		w.changeNode("node", lists("kata"))
		w.isBound("node", waits)
	})
}

func TestAGPUWaitsForItsMIGLayout(t *testing.T) {
	const layout, state, gpu = "nvidia.com/mig.config", "nvidia.com/mig.config.state", "nvidia.com/gpu"
	inWorld(t, setup{}, func(w *world) {
		validator := build.Agent("gpu-operator/nvidia-operator-validator").DaemonSet()
		w.add(build.Namespace("gpu-operator"), validator)
		pods := map[string]build.PodBuilder{}
		for name, asked := range map[string]map[string]string{"whole": nil, "disabled": {layout: "all-disabled"}, "cut": {layout: "all-1g.10gb"}} {
			w.joinAndWait(build.Node(name).With(func(n *corev1.Node) {
				maps.Copy(n.Labels, asked)
				n.Status.Allocatable[gpu] = resource.MustParse("1")
			}), build.Ready, validator)
			pods[name] = build.Pod(name).Extended(gpu).Select(corev1.LabelHostname, name).Needs(validator)
			w.add(pods[name])
		}
		w.isBound("whole", pods["whole"])
		w.isBound("disabled", pods["disabled"])
		w.changeNode("cut", func(n *corev1.Node) { n.Labels[state] = "pending" })
		w.waits(state+"=success: label not set", pods["cut"])
		w.changeNode("cut", func(n *corev1.Node) { n.Labels[state] = "success" })
		w.isBound("cut", pods["cut"])
	})
}

func TestAStaticPodStandsInForItsDaemonSet(t *testing.T) {
	for _, args := range []string{"", "agents: [{preset: kube-proxy}]"} {
		for _, hasDaemonSet := range []bool{true, false} {
			inWorld(t, setup{args: args}, func(w *world) {
				mirror := func(node string, state build.State) build.PodBuilder {
					return build.Pod("kube-system/kube-proxy-"+node).CPU("0").Scheduler("").Needs().On(node).Annotate(corev1.MirrorPodAnnotationKey, "x").Status(state, time.Now())
				}
				if hasDaemonSet {
					w.add(build.Agent("kube-system/kube-proxy").Select("runs", "nowhere").DaemonSet())
				}
				w.add(build.Node("old"), mirror("old", build.Ready), build.Node("new"))
				pod := build.Pod("web").Select(corev1.LabelHostname, "new").Needs()
				if args == "" {
					pod.Annotate(needs.RequiresAnnotation, "kube-proxy")
				}
				w.add(pod)
				w.waits("no pod", pod)
				static := mirror("new", build.ProbeFailing)
				w.add(static)
				w.wait(2 * time.Minute)
				assert.Empty(w, w.nodeOf(pod.Pod))
				w.changePod(static, func(pod *corev1.Pod) { build.SetStatus(pod, build.Ready, time.Now()) })
				w.wait(5 * time.Second)
				assert.Equal(w, "new", w.nodeOf(pod.Pod))
			})
		}
	}
}

func TestADaemonSetThatToleratesEveryTaintWaitsOnlyForTheCNI(t *testing.T) {
	const args = "agents: [{name: tuner, daemonSets: [{namespace: kube-system, name: tuner}]}]"
	inWorld(t, setup{args: args}, func(w *world) {
		cilium, tuner := agent("cilium"), agent("tuner")
		routed := func(template build.PodBuilder) build.PodBuilder {
			ds := template.Scheduler(corev1.DefaultSchedulerName).Needs(cilium).DaemonSet()
			w.add(ds)
			return build.PendingDaemonPod(ds, "node").Scheduler(config.SchedulerName)
		}
		shipper, ordinary := routed(build.Pod("shipper").TolerateAll()), routed(build.Pod("ordinary"))
		w.add(cilium, tuner)
		w.joinAndWait(build.Node("node"), build.CrashLoopBackOff, cilium, tuner)
		w.add(shipper, ordinary)
		w.waits("agent cilium", shipper)
		w.agentIs(build.Ready, "node", cilium)
		w.isBound("node", shipper)
		w.waits("agent tuner", ordinary)
	})
}
