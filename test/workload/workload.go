// Package workload draws pods of the kinds that people run, for chaos and for the plugin's simulation.
package workload

import (
	"fmt"
	"math/rand/v2"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/daemongate/daemongate/test/build"
)

// Driver is that of the agent named disk.
const Driver = "disk.example.com"

// Agents are the plugin args that go with the pods' stated needs.
const Agents = `
detect: false
agents:
  - {name: cni, daemonSets: [{namespace: kube-system, name: cni}]}
  - {name: mesh, daemonSets: [{namespace: kube-system, name: mesh}], pods: {selector: {matchLabels: {mesh: "on"}}}}
  - {name: disk, daemonSets: [{namespace: kube-system, name: disk}], csiDriver: ` + Driver + `}`

// AgentNames are those in Agents, and Zones where the nodes should be.
var (
	AgentNames = []string{"cni", "mesh", "disk"}
	Zones      = []string{"a", "b", "c"}
)

var priorities = map[string]int32{"placeholder": -10, "urgent": 100}

// PriorityClasses must exist before the pods do.
func PriorityClasses() (classes []runtime.Object) {
	for name, value := range priorities {
		classes = append(classes, build.PriorityClass(name, value))
	}
	return classes
}

// Generator is not safe for concurrent use.
type Generator struct {
	Random    *rand.Rand
	Scheduler string
	// Window is how many pods in a row belong to the same set of applications.
	Window int

	serial int
	// shared is the ReadWriteOncePod claim that was made last.
	shared string
}

// Next returns a pod that asks for one CPU, and the objects to create before it.
func (g *Generator) Next() (build.PodBuilder, []runtime.Object) {
	g.serial++
	pod := build.Pod(fmt.Sprintf("pod-%d", g.serial)).CPU("1").Scheduler(g.Scheduler)
	storage := g.constrain(pod)
	needs := []*appsv1.DaemonSet{agent("cni")}
	if len(pod.Spec.Volumes) > 0 {
		needs = append(needs, agent("disk"))
	}
	if g.Random.IntN(4) == 0 {
		pod.Label("mesh", "on")
		needs = append(needs, agent("mesh"))
	}
	switch g.Random.IntN(8) {
	case 0:
		pod.PriorityClass("placeholder").Priority(priorities["placeholder"])
	case 1:
		pod.PriorityClass("urgent").Priority(priorities["urgent"])
	default:
		pod.Priority(0)
	}
	return pod.Needs(needs...), storage
}

// Foreign returns a pod for another scheduler, which competes for room and ports, and may repel the others.
func (g *Generator) Foreign() build.PodBuilder {
	g.serial++
	pod := build.Pod(fmt.Sprintf("foreign-%d", g.serial)).CPU("1").Scheduler(corev1.DefaultSchedulerName).Priority(0).Needs()
	switch g.Random.IntN(4) {
	case 0:
		pod.HostPort(80)
	case 1:
		pod.Shun(g.app("plain"), corev1.LabelHostname)
	}
	return pod
}

func (g *Generator) constrain(pod build.PodBuilder) (storage []runtime.Object) {
	zone := Zones[g.Random.IntN(len(Zones))]
	switch g.Random.IntN(16) {
	case 0:
		pod.TolerateAll()
	case 1:
		pod.Select(corev1.LabelTopologyZone, zone)
	case 2:
		pod.HostPort(80)
	case 3, 4:
		pod.App(g.app("spread")).Spread(corev1.LabelTopologyZone)
	case 5:
		pod.App(g.app("one-per-node")).Shun(g.app("one-per-node"), corev1.LabelHostname)
	case 6:
		pod.App(g.app("one-per-zone")).Shun(g.app("one-per-zone"), corev1.LabelTopologyZone)
	case 7:
		pod.App(g.app("together")).Near(g.app("together"), corev1.LabelTopologyZone)
	case 8:
		pod.Near(g.app("plain"), corev1.LabelTopologyZone)
	case 9, 10:
		claim, volume := build.Disk(pod.Name, Driver, zone)
		pod.Claim(claim.Name)
		storage = []runtime.Object{volume, claim}
	case 11:
		if name := g.app("shared"); name != g.shared {
			claim, volume := build.DiskForOnePod(name, Driver, "")
			g.shared, storage = name, []runtime.Object{volume, claim}
		}
		pod.Claim(g.shared)
	default:
		pod.App(g.app("plain"))
	}
	return storage
}

func (g *Generator) app(kind string) string { return fmt.Sprintf("%s-%d", kind, g.serial/g.Window) }

func agent(name string) *appsv1.DaemonSet { return build.Agent("kube-system/" + name).DaemonSet() }
