package main

import (
	"fmt"
	"strconv"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/daemongate/daemongate/test/build"
)

// extent is how many nodes and pods a scale-up has. The pods just fill the new nodes.
type extent struct{ fullNodes, newNodes, pools, podsPerNode int }

var large = extent{fullNodes: 1000, newNodes: 200, pools: 20, podsPerNode: 20}

func (e extent) pods() int { return e.newNodes * e.podsPerNode }

// scenario is a kind of scale-up. Each pool has podsPerNode workloads, with one replica for each of its new nodes.
type scenario struct {
	title string
	extent
	// interval is the time between two nodes' agents turning Ready.
	interval time.Duration
	// shape gives the nth pod of a pool its constraints, and returns what else that takes.
	shape func(pod build.PodBuilder, inPool int) []runtime.Object
	// devices gives each new node one for each of its pods.
	devices bool
	// placeholder adds a bound pod of negative priority.
	placeholder bool
	// holdsExpire lets every hold time out before the first agent is Ready.
	holdsExpire bool
}

var (
	plainPods  = scenario{title: "plain pods", extent: large, interval: 100 * time.Millisecond, shape: plain}
	slowAgents = scenario{title: "plain pods whose holds have timed out", extent: large, interval: 100 * time.Millisecond, shape: plain, holdsExpire: true}
	claimPods  = scenario{title: "pods with a bound CSI claim each", extent: large, interval: 100 * time.Millisecond, shape: withClaim}
	mixedPods  = scenario{
		title: "spread, anti-affinity and plain pods, with a placeholder", extent: large, interval: 300 * time.Millisecond, shape: mixed, placeholder: true,
	}
	manyShapes = scenario{title: "pods of 1,000 shapes", extent: large, shape: ofFiftyShapes}

	byHost     = scenario{title: "pods spread by host", extent: extent{0, 60, 1, 20}, interval: 50 * time.Millisecond, shape: spreadBy(corev1.LabelHostname)}
	byZone     = scenario{title: "pods spread by zone", extent: extent{0, 60, 1, 20}, interval: 50 * time.Millisecond, shape: spreadBy(corev1.LabelTopologyZone)}
	devicePods = scenario{title: "pods with a DRA-backed extended resource", extent: extent{0, 60, 1, 8}, interval: 50 * time.Millisecond, shape: withDevice, devices: true}
)

func plain(build.PodBuilder, int) []runtime.Object { return nil }

func withClaim(pod build.PodBuilder, _ int) []runtime.Object {
	claim, volume := build.Disk(pod.Name, ebsDriver, "")
	claim.Status.Phase, volume.Status.Phase = corev1.ClaimBound, corev1.VolumeBound
	pod.Claim(claim.Name)
	return []runtime.Object{volume, claim}
}

func mixed(pod build.PodBuilder, inPool int) []runtime.Object {
	switch inPool % large.podsPerNode % 3 {
	case 0:
		pod.Spread(corev1.LabelHostname)
	case 1:
		pod.Shun(pod.Labels["app"], corev1.LabelHostname)
	default:
		// Six fit a node. More would take the room of a replica that can go nowhere else.
		pod.Memory("2600Mi")
	}
	return nil
}

func ofFiftyShapes(pod build.PodBuilder, inPool int) []runtime.Object {
	pod.App("app-" + strconv.Itoa(inPool%50)).Memory(strconv.Itoa(100+inPool%50) + "Mi")
	return nil
}

func spreadBy(topologyKey string) func(build.PodBuilder, int) []runtime.Object {
	return func(pod build.PodBuilder, _ int) []runtime.Object {
		pod.App("web").Spread(topologyKey)
		return nil
	}
}

const deviceDriver, deviceResource = "gpu.example.com", "example.com/gpu"

func withDevice(pod build.PodBuilder, _ int) []runtime.Object {
	pod.Extended(deviceResource)
	return nil
}

func newNodeName(i int) string { return "new-" + nodeName(i) }

func podName(node, i int) string { return fmt.Sprintf("pod-%03d-%02d", node, i) }

// daemonSets returns the CNI, and then the CSI driver if the pods have claims.
func (s *scenario) daemonSets() []*appsv1.DaemonSet {
	if len(s.shape(build.Pod("sample"), 0)) > 0 {
		return []*appsv1.DaemonSet{cni, disk}
	}
	return []*appsv1.DaemonSet{cni}
}

var cni, disk = agents(1)[0], lifelike(build.Agent("kube-system/ebs-csi-node")).DaemonSet()

func (s *scenario) poolOf(node int) string { return strconv.Itoa(node % s.pools) }

func (s *scenario) newNode(i int, tainted bool) build.NodeBuilder {
	node := build.Node(newNodeName(i)).Label("pool", s.poolOf(i)).Zone(strconv.Itoa(i % 3))
	if tainted {
		node.Taint("node.cilium.io/agent-not-ready", corev1.TaintEffectNoSchedule)
	}
	return node
}

func (s *scenario) addOldNodes(add func(...runtime.Object)) {
	sets := s.daemonSets()
	addSets(add, sets)
	for i := range s.fullNodes {
		addOldNode(add, build.Node(nodeName(i)).Label("pool", s.poolOf(i)), sets, build.Ready)
		add(pending("filler-"+nodeName(i), stock).CPU("4").On(nodeName(i)))
	}
	if s.placeholder {
		add(pending("placeholder", stock).CPU("0").Priority(-10).On(nodeName(0)))
	}
}

func (s *scenario) addPods(add func(...runtime.Object), scheduler string) {
	for i := range s.newNodes {
		for j := range s.podsPerNode {
			pod := pending(podName(i, j), scheduler).CPU("200m").Select("pool", s.poolOf(i)).App(fmt.Sprintf("app-%s-%d", s.poolOf(i), j)).Needs(cni)
			add(append(s.shape(pod, i/s.pools*s.podsPerNode+j), pod)...)
		}
	}
}

// seed has the new nodes there from the start, with all but the CNI ready. It also returns the CNI's pod on each.
func (s *scenario) seed(scheduler string, tainted bool) (seed, []*corev1.Pod) {
	var cniPods []*corev1.Pod
	for i := range s.newNodes {
		cniPods = append(cniPods, build.DaemonPod(cni, newNodeName(i)).Status(build.ProbeFailing, time.Now()).Pod)
	}
	return func(add func(...runtime.Object)) {
		s.addOldNodes(add)
		if s.devices {
			add(build.DeviceClass(deviceDriver, deviceResource))
		}
		for i, cniPod := range cniPods {
			add(s.newNode(i, tainted), cniPod)
			for _, ds := range s.daemonSets()[1:] {
				add(build.DaemonPod(ds, newNodeName(i)).Status(build.Ready, time.Now()), build.LimitedCSINode(newNodeName(i), ebsDriver, 25))
			}
			if s.devices {
				add(build.Devices(deviceDriver, newNodeName(i), s.podsPerNode))
			}
		}
		s.addPods(add, scheduler)
	}, cniPods
}
