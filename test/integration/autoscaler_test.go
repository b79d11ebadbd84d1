//go:build autoscaler

package integration

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/daemongate/daemongate/internal/install/placeholders"
	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

// Cluster Autoscaler's default timers and stuckAfter are scaled, so that a minute takes 3 s. Its loop takes half a second.
const (
	minute     = 3 * time.Second
	stuckAfter = 5 * minute
	unneeded   = 10 * minute
	bootTime   = 2 * time.Second
	// startUp is what a healthy node takes from its launch until its pods serve, with time to spare on a busy machine.
	startUp = bootTime + 13*time.Second
)

var scaledArgs = fmt.Sprintf("args: {stuckAfter: %s, holdTimeout: %s}", stuckAfter, 2*minute)

func clusterAutoscaler(flags ...string) autoscaler {
	return autoscaler{"eks.amazonaws.com/nodegroup", func(r *rig) *cluster.Process {
		r.create(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "node-groups"}})
		process, err := r.Cluster.Run(r.ctx, "autoscaler", "bin/tools/autoscaler", append([]string{
			"--kubeconfig=" + r.Kubeconfig, fmt.Sprint("--scan-interval=", minute/6), fmt.Sprint("--boot-time=", bootTime),
			fmt.Sprint("--scale-down-unneeded-time=", unneeded), fmt.Sprint("--scale-down-unready-time=", 20*minute),
			fmt.Sprint("--unremovable-node-recheck-timeout=", 5*minute), fmt.Sprint("--scale-down-delay-after-add=", 10*minute),
			fmt.Sprint("--max-node-provision-time=", 15*minute),
		}, flags...)...)
		require.NoError(r, err)
		return process
	}}
}

// setGroup defines a group of 4-CPU machines, and launches size of them. A pod chooses its groups by the label scenario.
func (r *rig) setGroup(name, scenario string, minimum, size int) {
	r.Helper()
	template := build.Node(name).Label("scenario", scenario)
	if r.setup == withTaint {
		template.Taint(startUpTaint, corev1.TaintEffectNoSchedule)
	}
	node, err := json.Marshal(template.Node)
	require.NoError(r, err)
	require.NoError(r, cluster.Change(r.ctx, r.Client.CoreV1().ConfigMaps(metav1.NamespaceSystem), "node-groups", func(c *corev1.ConfigMap) {
		c.Data = labels.Merge(c.Data, labels.Set{name: fmt.Sprintf(`{"min": %d, "max": 20, "size": %d, "template": %s}`, minimum, size, node)})
	}))
}

// addGroup makes an empty group, and a Deployment for it.
func (r *rig) addGroup(pod build.PodBuilder, replicas int, agentTakes ...time.Duration) {
	r.Helper()
	r.track(pod.Name, &pool{replicas: replicas, agentTakes: agentTakes})
	r.setGroup(pod.Name, pod.Name, 0, 0)
	r.runWorkload(pod.Select("scenario", pod.Name), replicas)
}

func (r *rig) allServe(names ...string) {
	r.Helper()
	for _, name := range names {
		r.until("all pods of "+name+" serve", func() bool { return r.serving(name) == r.pools[name].replicas })
	}
}

// joinCounts returns how many nodes each group has had.
func (r *rig) joinCounts() counts {
	joined := counts{}
	r.with(func() {
		for name, p := range r.pools {
			joined[name] = len(p.readyAt)
		}
	})
	return joined
}

// killControllersOnceTheyAct leaves placeholders behind, in the setup that is about that.
func (r *rig) killControllersOnceTheyAct() {
	if r.setup == killed {
		r.until("there is a placeholder", func() bool { return len(r.pods(r, placeholders.Namespace)) > 0 })
		r.killControllers()
	}
}

func setupsInShort(short ...setup) []setup {
	if testing.Short() {
		return short
	}
	return everySetup
}

func TestScaleFromZeroUnderClusterAutoscaler(t *testing.T) {
	if testing.Short() {
		t.Skip("not in the short form")
	}
	compare(t, clusterAutoscaler(), everySetup, scaledArgs, func(r *rig) counts {
		for speed, agentTakes := range map[string]time.Duration{"fast": minute, "slow": 4 * minute} {
			r.addGroup(build.Pod("plain-"+speed).CPU("500m"), 10, agentTakes)
			r.addGroup(build.Pod("spread-"+speed).CPU("900m").App("spread-"+speed).Spread(corev1.LabelHostname).With(func(pod *corev1.Pod) {
				pod.Spec.TopologySpreadConstraints[0].MinDomains = new(int32(2))
			}), 4, agentTakes)
			r.addGroup(build.Pod("anti-affinity-"+speed).CPU("500m").Shun("anti-affinity-"+speed, corev1.LabelHostname), 2, agentTakes)
		}
		r.killControllersOnceTheyAct()
		r.allServe(slices.Collect(maps.Keys(r.pools))...)
		time.Sleep(2 * bootTime)
		return r.joinCounts()
	}, func(got map[setup]counts) {
		for how, groups := range got {
			for name, nodes := range groups {
				assert.LessOrEqual(t, nodes, got[withTaint][name], "nodes of %s with %s", name, how)
			}
		}
	})
}

func TestStuckNodesUnderClusterAutoscaler(t *testing.T) {
	const replicas, first = 6, 2
	compare(t, clusterAutoscaler(), setupsInShort(withController), scaledArgs, func(r *rig) counts {
		r.addGroup(build.Pod("one-broken").CPU("1"), replicas, never, time.Second)
		r.until("a node joins", func() bool { return len(r.nodesOf("one-broken")) > 0 })
		joined, result := time.Now(), counts{}
		if r.setup != withTaint {
			// Behind a taint, enough of these would stop the whole autoscaler.
			r.addGroup(build.Pod("all-broken").CPU("1"), replicas, never)
		}
		r.killControllersOnceTheyAct()
		if r.setup == withController || r.setup == withTaint {
			r.allServe("one-broken")
			result["seconds until all run"] = int(time.Since(joined).Seconds())
			if r.setup == withController {
				r.watchAFailover()
			}
			r.until("the stuck node goes", func() bool { return len(r.nodesOf("one-broken")) == first })
			result["seconds until it goes"] = int(time.Since(joined).Seconds())
		}
		time.Sleep(time.Until(joined.Add(4 * stuckAfter)))
		if r.setup == killed {
			assert.Empty(r, r.pods(r, placeholders.Namespace))
		}
		result["running"], result["nodes"], result["nodes where all are broken"] = r.serving("one-broken"), r.joinCounts()["one-broken"], r.joinCounts()["all-broken"]
		return result
	}, func(got map[setup]counts) {
		for how, result := range got {
			assert.LessOrEqual(t, result["nodes"], first+1, how)
			assert.LessOrEqual(t, result["nodes where all are broken"], first+2, how)
		}
		assert.Equal(t, replicas, got[withController]["running"])
		if off, ran := got[noController]; ran {
			assert.LessOrEqual(t, got[withController]["seconds until all run"], int((stuckAfter + startUp).Seconds()))
			assert.Equal(t, replicas/2, off["running"], "the pods are not stranded without placeholders")
			assert.GreaterOrEqual(t, got[killed]["running"], off["running"])
		}
	})
}

// watchAFailover checks that the next leader keeps to the limit, and reports it.
func (r *rig) watchAFailover() {
	r.controllers[0].kill()
	r.serves(r.controllers[1].process.Load(), `daemongate_controller_placeholders_halted{nodegroup="all-broken"}`, 1)
}

func TestScaleDownTowardsAStuckNodeUnderClusterAutoscaler(t *testing.T) {
	scenarios := []string{"stuck", "at-minimum", "failed-later"}
	compare(t, clusterAutoscaler(), setupsInShort(withController, noController), scaledArgs, func(r *rig) shortfalls {
		for _, name := range scenarios {
			r.addGroup(build.Pod(name).CPU("300m"), 3, 0)
		}
		r.allServe(scenarios...)
		began := time.Now()
		for name, p := range map[string]*pool{"stuck": {agentTakes: []time.Duration{never}}, "at-minimum": {agentTakes: []time.Duration{never}}, "failed-later": {agentTakes: []time.Duration{0}}} {
			r.track(name+"-target", p)
			r.watchReplicas(name)
		}
		// The first two have a pod that keeps the node. Otherwise the autoscaler would just remove it.
		r.setGroup("stuck-target", "stuck", 0, 1)
		r.setGroup("failed-later-target", "failed-later", 0, 1)
		r.setGroup("at-minimum-target", "at-minimum", 1, 1)
		r.until("the nodes join", func() bool { return len(r.nodesOf("stuck-target"))+len(r.nodesOf("failed-later-target")) == 2 })
		r.create(build.Pod("keeps-stuck").On("stuck-target-1"), build.Pod("keeps-failed-later").On("failed-later-target-1"))
		r.until("the agent is ready", func() bool {
			return r.HasReadyPod(r.ctx, r.cni.Name, "failed-later-target-1") && !slices.ContainsFunc(r.nodesOf("failed-later-target")[0].Spec.Taints, isStartUpTaint)
		})
		r.failAgent(r.nodesOf("failed-later-target")[0])
		r.killControllersOnceTheyAct()
		if r.setup == noController {
			r.until("no pod serves", func() bool {
				return !slices.ContainsFunc(scenarios, func(name string) bool { return r.shortfalls()[name].fewest > 0 })
			})
		}
		// The autoscaler waits after a scale-up, and then for the unneeded time.
		time.Sleep(time.Until(began.Add(2*unneeded + 5*minute)))
		return r.shortfalls()
	}, func(got map[setup]shortfalls) {
		for _, name := range scenarios {
			assert.Zero(t, got[withController][name].belowReplicas, name)
			assert.Zero(t, got[noController][name].fewest, "%s does no harm without placeholders", name)
			assert.LessOrEqual(t, got[killed][name].belowReplicas, got[noController][name].belowReplicas+startUp, name)
		}
	})
}

func TestScaleDownTowardsAWarmingNodeUnderClusterAutoscaler(t *testing.T) {
	if testing.Short() {
		t.Skip("not in the short form")
	}
	eager := clusterAutoscaler(fmt.Sprint("--scale-down-unneeded-time=", minute), "--unremovable-node-recheck-timeout=1s", "--scale-down-delay-after-add=0s")
	compare(t, eager, everySetup, "", func(r *rig) shortfalls {
		const agentTakes = 10 * minute
		r.addGroup(build.Pod("web").CPU("300m"), 3, 0)
		r.allServe("web")
		r.watchReplicas("web")
		r.track("target", &pool{agentTakes: []time.Duration{agentTakes}})
		r.setGroup("target", "web", 1, 1)
		r.killControllersOnceTheyAct()
		r.until("the old node goes", func() bool { return len(r.nodesOf("web")) == 0 && r.HasReadyPod(r.ctx, r.cni.Name, "target-1") })
		r.allServe("web")
		return r.shortfalls()
	}, func(got map[setup]shortfalls) {
		const margin = 3 * time.Second
		baseline := got[withTaint]["web"].belowReplicas
		assert.LessOrEqual(t, got[withController]["web"].belowReplicas, baseline+margin)
		assert.Greater(t, got[noController]["web"].belowReplicas, baseline+margin, "it does no harm without placeholders")
		assert.LessOrEqual(t, got[killed]["web"].belowReplicas, got[noController]["web"].belowReplicas+margin)
	})
}
