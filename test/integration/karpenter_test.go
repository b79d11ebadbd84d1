//go:build karpenter

package integration

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/test/build"
)

// karpenterRound is time enough for Karpenter to look for a disruption (10 s), confirm it (15 s) and drain a node.
const karpenterRound = 45 * time.Second

func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("not in the short form")
	}
}

func TestScaleFromZeroUnderKarpenter(t *testing.T) {
	skipIfShort(t)
	t.Parallel()
	const holdTimeout = 20 * time.Second
	for name, agentTakes := range map[string]time.Duration{"fast": holdTimeout / 2, "slow": holdTimeout + karpenterRound} {
		t.Run(name, func(t *testing.T) {
			compare(t, karpenter, everySetup, "args: {holdTimeout: "+holdTimeout.String()+"}", func(r *rig) counts {
				for pod, replicas := range map[build.PodBuilder]int{
					build.Pod("plain").CPU("500m"): 20,
					build.Pod("zone-spread").CPU("500m").App("zone-spread").Spread(corev1.LabelTopologyZone): 12,
					build.Pod("host-spread").CPU("500m").App("host-spread").Spread(corev1.LabelHostname):     6,
					build.Pod("anti-affinity").CPU("500m").Shun("anti-affinity", corev1.LabelHostname):       4,
					// Four of these and the agent leave nothing of a node.
					build.Pod("packed").CPU("950m"): 12,
				} {
					r.addPool(&pool{replicas: replicas, agentTakes: []time.Duration{agentTakes}}, pod)
				}
				r.until("a node joins", func() bool { return len(r.nodesOf("plain")) > 0 })
				r.killControllers()
				r.settles(slices.Collect(maps.Keys(r.pools))...)
				launched := r.launchCounts()
				for name, claims := range launched {
					if r.setup != withTaint {
						assert.Len(r, r.nodesOf(name), claims, "a node of pool %s was removed", name)
					}
				}
				return launched
			}, func(launched map[setup]counts) {
				for how, pools := range launched {
					for name, claims := range pools {
						assert.LessOrEqual(t, claims, launched[withTaint][name], "NodeClaims of %s with %s", name, how)
					}
				}
			})
		})
	}
}

// disrupt has Karpenter replace the nodes of settled pools, by drift and by consolidation, with ones whose agent takes this long.
func (r *rig) disrupt(agentTakes time.Duration) (old map[string][]*corev1.Node) {
	changes := map[string]string{"drift": `{"template": {"metadata": {"labels": {"image": "next"}}}}`}
	if testing.Short() {
		r.addPool(&pool{replicas: 2, agentTakes: []time.Duration{0}}, build.Pod("drift").CPU("1500m"))
	} else {
		r.addPool(&pool{replicas: 6, agentTakes: []time.Duration{0}}, build.Pod("drift").CPU("1500m"))
		r.addPool(&pool{replicas: 3, agentTakes: []time.Duration{0}}, build.Pod("consolidation").CPU("1"), 16)
		changes["consolidation"] = `{"disruption": {"consolidationPolicy": "WhenEmptyOrUnderutilized"}, "template": {"spec": {"requirements": ` + machines(4, 16) + `}}}`
	}
	r.settles(slices.Collect(maps.Keys(changes))...)
	old = map[string][]*corev1.Node{}
	for name, change := range changes {
		old[name] = r.nodesOf(name)
		r.with(func() {
			p := r.pools[name]
			p.agentTakes, p.shortfall = []time.Duration{agentTakes}, &shortfall{fewest: p.replicas}
		})
		r.patchPool(name, change)
	}
	for name := range changes {
		r.until("Karpenter launches a node for "+name, func() bool { return r.launchCounts()[name] > len(old[name]) })
	}
	r.killControllers()
	return old
}

func TestDisruptionWithSlowAgentsUnderKarpenter(t *testing.T) {
	setups, agentTakes := everySetup, time.Minute
	if testing.Short() {
		setups, agentTakes = []setup{withTaint, withController, noController}, 14*time.Second
	}
	compare(t, karpenter, setups, "", func(r *rig) shortfalls {
		for name, old := range r.disrupt(agentTakes) {
			r.until("the old nodes of "+name+" are gone", func() bool {
				return !slices.ContainsFunc(r.nodesOf(name), func(n *corev1.Node) bool {
					return slices.ContainsFunc(old, func(o *corev1.Node) bool { return o.UID == n.UID })
				})
			})
			r.settles(name)
		}
		return r.shortfalls()
	}, func(got map[setup]shortfalls) {
		const margin = 3 * time.Second
		for name, baseline := range got[withTaint] {
			assert.LessOrEqual(t, got[withController][name].belowReplicas, baseline.belowReplicas+margin, name)
			assert.Greater(t, got[noController][name].belowReplicas, baseline.belowReplicas+margin, "%s does no harm without the brake", name)
			assert.LessOrEqual(t, got[killed][name].belowReplicas, got[noController][name].belowReplicas+margin, name)
		}
	})
}

func TestDisruptionWithAgentsThatNeverStartUnderKarpenter(t *testing.T) {
	skipIfShort(t)
	compare(t, karpenter, everySetup, "args: {stuckAfter: 30s}", func(r *rig) shortfalls {
		r.disrupt(never)
		time.Sleep(4 * karpenterRound)
		return r.shortfalls()
	}, func(got map[setup]shortfalls) {
		for name := range got[withTaint] {
			assert.Zero(t, got[withTaint][name].belowReplicas, name)
			assert.Zero(t, got[withController][name].belowReplicas, name)
			assert.Zero(t, got[noController][name].fewest, "%s does no harm without the brake", name)
		}
	})
}

func TestStuckNodesUnderKarpenter(t *testing.T) {
	const stuckAfter, agentTakes, replicas = 15 * time.Second, 5 * time.Second, 12
	setups, watchFor := everySetup, 10*stuckAfter
	if testing.Short() {
		setups, watchFor = []setup{withController}, 0
	}
	compare(t, karpenter, setups, "karpenter: {replaceStuckNodes: true}\nargs: {stuckAfter: "+stuckAfter.String()+"}", func(r *rig) counts {
		r.addPool(&pool{replicas: replicas, agentTakes: []time.Duration{never, agentTakes}}, build.Pod("one-broken").CPU("900m"))
		r.addPool(&pool{replicas: replicas, agentTakes: []time.Duration{never}}, build.Pod("all-broken").CPU("900m"))
		r.until("a node joins", func() bool { return len(r.nodesOf("one-broken")) > 0 })
		joined, result := time.Now(), counts{}
		if r.setup == killed {
			// Each leader in turn dies just after its decision, and then none is left.
			for i, c := range r.controllers {
				r.until("a replacement is launched", func() bool { return r.launchCounts()["all-broken"] > 3 })
				c.kill()
				time.Sleep(time.Duration(1-i) * 3 * stuckAfter)
			}
		}
		if r.setup == withController {
			r.until("all pods run", func() bool { return r.serving("one-broken") == replicas })
			result["seconds until all run"] = int(time.Since(joined).Seconds())
			r.serves(r.controllers[0].process.Load(), `daemongate_controller_replacing_halted{nodepool="all-broken"}`, 1)
		}
		time.Sleep(time.Until(joined.Add(watchFor)))
		result["running"], result["claims"], result["claims where all are broken"] = r.serving("one-broken"), r.launchCounts()["one-broken"], r.launchCounts()["all-broken"]
		if r.setup == withController || r.setup == killed {
			assert.Equal(r, 3+1, result["claims"])
		}
		return result
	}, func(got map[setup]counts) {
		for how, result := range got {
			if how == withTaint || how == noController {
				assert.Equal(t, counts{"running": 8, "claims": 3, "claims where all are broken": 3}, result, how)
				continue
			}
			assert.Equal(t, replicas, result["running"], how)
			assert.LessOrEqual(t, result["claims where all are broken"], 3+2, how)
		}
	})
}

func TestATaintThatTheNodePoolDoesNotDeclareUnderKarpenter(t *testing.T) {
	skipIfShort(t)
	compare(t, karpenter, []setup{withController}, "", func(r *rig) counts {
		r.addPool(&pool{replicas: 4, agentTakes: []time.Duration{karpenterRound}, undeclaredTaint: true}, build.Pod("operator-taints").CPU("900m"))
		r.addPool(&pool{replicas: 4, agentTakes: []time.Duration{karpenterRound}}, build.Pod("operator-does-not").CPU("900m"))
		r.until("all pods run", func() bool { return r.serving("operator-taints")+r.serving("operator-does-not") == 8 })
		return r.launchCounts()
	}, func(got map[setup]counts) {
		assert.Greater(t, got[withController]["operator-taints"], 1)
		assert.Equal(t, 1, got[withController]["operator-does-not"])
	})
}

func TestConsolidationTowardsAClosedNodeUnderKarpenter(t *testing.T) {
	skipIfShort(t)
	compare(t, karpenter, []setup{withTaint, withController, noController}, "", func(r *rig) shortfalls {
		// One pod gets a second node, and keeps it. The agent fails there, while that node has room for the pods of the first.
		r.addPool(&pool{replicas: 2, agentTakes: []time.Duration{0}}, build.Pod("moves").CPU("1"))
		r.settles("moves")
		old := r.nodesOf("moves")[0]
		r.runWorkload(build.Pod("filler").CPU("1500m").Select(karpenter.poolLabel, "moves"), 1)
		r.until("the first node is full", func() bool { return r.serving("filler") == 1 })
		r.runWorkload(build.Pod("stays").CPU("1").Select(karpenter.poolLabel, "moves").Annotate("karpenter.sh/do-not-disrupt", "true"), 1)
		r.until("a second node serves", func() bool { return r.serving("stays") == 1 })
		r.settles("moves")
		nodes := r.nodesOf("moves")
		require.Len(r, nodes, 2)
		r.failAgent(nodes[slices.IndexFunc(nodes, func(n *corev1.Node) bool { return n.Name != old.Name })])
		r.kubectl("delete", "deployment", "filler")
		r.watchReplicas("moves")
		r.patchPool("moves", `{"disruption": {"consolidationPolicy": "WhenEmptyOrUnderutilized"}}`)
		time.Sleep(2 * karpenterRound)
		return r.shortfalls()
	}, func(got map[setup]shortfalls) {
		assert.Zero(t, got[withController]["moves"].belowReplicas)
		assert.Zero(t, got[noController]["moves"].fewest, "it does no harm without the brake")
	})
}
