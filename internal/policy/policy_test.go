package policy

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/yaml"

	"github.com/daemongate/daemongate/internal/config/presets"
	"github.com/daemongate/daemongate/test/build"
)

func load(t *testing.T, args string) (*Policy, error) {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(args))
	require.NoError(t, err)
	return Load(data, field.NewPath("args"))
}

func mustLoad(t *testing.T, args string) *Policy {
	t.Helper()
	p, err := load(t, args)
	require.NoError(t, err)
	return p
}

func TestDefaults(t *testing.T) {
	for _, args := range []string{"", "{}", "agents:", "{apiVersion: kubescheduler.config.k8s.io/v1, kind: AgentReadinessArgs}"} {
		p := mustLoad(t, args)
		assert.False(t, p.Audit)
		assert.Equal(t, 2*time.Minute, p.HoldTimeout)
		assert.Equal(t, 5*time.Minute, p.StuckAfter)
		assert.True(t, p.Detected)
		released := []string{"aws-node", "cilium", "calico", "multus", "linkerd-cni", "istio-cni", "ztunnel", "ebs-csi", "efs-csi", "secrets-store", "eks-pod-identity"}
		assert.Equal(t, released, slices.DeleteFunc(p.Names(p.All()), func(name string) bool { return !slices.Contains(released, name) }))
		assert.NotContains(t, p.Names(p.All()), "kube-proxy")
		for _, agent := range p.Agents {
			assert.True(t, agent.Optional, agent.Name)
		}
	}
}

func TestAFieldBesideAPresetOverridesIt(t *testing.T) {
	p := mustLoad(t, `
stuckAfter: 1m
detect: false
agents:
  - preset: linkerd-cni
  - {preset: linkerd-cni, name: mine, minReady: 0s, nodes: Eligible, pods: {}, stuckAfter: 1h, daemonSets: [{namespace: mesh}]}`)
	preset, mine := p.Agents[0], p.Agents[1]
	assert.Equal(t, Agent{
		Name: "linkerd-cni", AllNodes: true, Repair: true, MinReady: 5 * time.Second, StuckAfter: time.Minute,
		Expression: preset.Expression, daemonSets: preset.daemonSets, except: []daemonSetMatch{},
	}, preset)
	assert.NotNil(t, preset.Expression)
	assert.Contains(t, preset.Wanted(), "linkerd-cni/linkerd-cni")
	assert.Equal(t, Agent{Name: "mine", Repair: true, StuckAfter: time.Hour, daemonSets: []daemonSetMatch{{namespace: "mesh", listed: true}}, except: []daemonSetMatch{}}, mine)
}

// badArgs pairs args with the start of their error. It is the fuzzer's corpus too.
var badArgs = map[string]string{
	`holdTimout: 1m`:     `args.holdTimout: Invalid value: unknown field; did you mean "holdTimeout"?`,
	`HoldTimeout: 1m`:    `args.HoldTimeout: Invalid value: unknown field; did you mean "holdTimeout"?`,
	`zzz: 1`:             `args.zzz: Invalid value: unknown field; use one of agentNamespaces, agents, apiVersion,`,
	`"\e[2J": 1`:         `args."\x1b[2J": Invalid value: unknown field`,
	`holdTimeout: 120`:   `args.holdTimeout: Invalid value: must be a duration with a unit, such as "30s" or "2m" (got 120)`,
	`holdTimeout: 2 min`: `args.holdTimeout: Invalid value: must be a duration`,
	`holdTimeout: 11m`:   `args.holdTimeout: Invalid value: "11m0s": must be from 100ms to 10m`,
	`holdTimeout: 2ms`:   `args.holdTimeout: Invalid value: "2ms": must be from 100ms to 10m`,
	`holdTimeout: -1s`:   `args.holdTimeout: Invalid value: "-1s": must not be negative`,
	`stuckAfter: 0s`:     `args.stuckAfter: Invalid value: "0s": must be more than 0s`,
	`mode: audit`:        `args.mode: Invalid value: "audit": unknown value; did you mean "Audit"?`,
	`mode: ""`:           `args.mode: Invalid value: "": unknown value; use one of Enforce, Audit`,
	`kind: Other`:        `args.kind: Invalid value: "Other"`,
	`[]`:                 `args: Invalid value: must be a map`,
	`agents: []`:         `args.agents: Required value: list an agent`,
	`agents: cilium`:     `args.agents: Invalid value: must be a list`,
	`agents: [cilium]`:   `args.agents[0]: Invalid value: must be a map`,
	`agents: [null]`:     `args.agents[0].name: Required value`,

	`detect: "true"`: `args.detect: Invalid value: must be true or false`,
	`prepull: true`:  `args.prepull: Invalid value: must be a map`,
	`prepull: {}`:    `args.prepull.namespace: Required value`,
	`agents: [{name: a, csiDriver: d, repair: true}]`: `args.agents[0].repair: Forbidden`,
	`detect: false`:            `args.agents: Required value: with detect set to false`,
	`agentNamespaces: [Infra]`: `args.agentNamespaces[0]: Invalid value: "Infra": must be in lower case`,

	`agents: [{preset: calico, mode: audit}]`:                  `args.agents[0].mode: Invalid value: "audit": unknown value; did you mean "Audit"?`,
	`agents: [{preset: calico, afterStartup: failopen}]`:       `args.agents[0].afterStartup: Invalid value: "failopen": unknown value; did you mean "FailOpen"?`,
	`agents: [{preset: calico, nodeSelector: {pool: gpu}}]`:    `args.agents[0].nodeSelector.pool: Invalid value: unknown field; use one of matchExpressions, matchLabels`,
	`agents: [{name: a, readyWhen: {}}]`:                       `args.agents[0].readyWhen: Required value`,
	`agents: [{name: a, readyWhen: {pods: [{namespace: a}]}}]`: `args.agents[0].readyWhen.pods[0].selector: Required value`,
	`agents: [{preset: csi, readyWhen: {expression: "true"}}]`: `args.agents[0].csiDriver: Forbidden`,

	`agents: [{name: a, readyWhen: {conditions: [{type: A, status: True}]}}]`: `args.agents[0].readyWhen.conditions[0].status: Invalid value: must be a string: put it in quotes`,
	`agents: [{name: a, readyWhen: {expression: "pod.spec.hostNetwork"}}]`:    `args.agents[0].readyWhen.expression: Invalid value: "pod.spec.hostNetwork": does not compile`,
	`agents: [{name: a, readyWhen: {expression: "has(node.labels.a)"}}]`:      `args.agents[0].readyWhen.expression: Invalid value: "has(node.labels.a)": a Node has no field "labels"`,

	`ignoreTaints: ["a=b:NoSchedule"]`:               `args.ignoreTaints[0]: Invalid value: "a=b:NoSchedule": must be a taint's key`,
	`ignoreTaints: ["*"]`:                            `args.ignoreTaints[0]: Invalid value: "*"`,
	`agents: [{preset: cillium}]`:                    `args.agents[0].preset: Invalid value: "cillium": unknown preset; did you mean "cilium"?`,
	`agents: [{preset: "Cilium "}]`:                  `args.agents[0].preset: Invalid value: "Cilium ": unknown preset; did you mean "cilium"?`,
	`agents: [{preset: cilium}, {preset: cilium}]`:   `args.agents[1].name: Duplicate value: "cilium"`,
	`agents: [{name: a}]`:                            `args.agents[0]: Required value: one of preset, daemonSets and csiDriver`,
	`agents: [{name: "Disk ", csiDriver: d}]`:        `args.agents[0].name: Invalid value: "Disk ": must be in lower case and without spaces; did you mean "disk"?`,
	`agents: [{name: a, csiDriver: "d e"}]`:          `args.agents[0].csiDriver: Invalid value: "d e"`,
	`agents: [{preset: cilium, optional: "true"}]`:   `args.agents[0].optional: Invalid value: must be true or false, without quotes`,
	`agents: [{preset: cilium, nodes: all}]`:         `args.agents[0].nodes: Invalid value: "all": unknown value; did you mean "All"?`,
	`agents: [{preset: cilium, failOpenAfter: 0s}]`:  `args.agents[0].failOpenAfter: Invalid value: "0s": must be more than 0s`,
	`agents: [{name: a, daemonsets: []}]`:            `args.agents[0].daemonsets: Invalid value: unknown field; did you mean "daemonSets"?`,
	`agents: [{name: a, daemonSets: [{name: cni}]}]`: `args.agents[0].daemonSets[0].namespace: Required value: a namespace, or "*" for any`,

	`agents: [{name: a, daemonSets: [{namespace: a, name: "cni-*"}]}]`:     `args.agents[0].daemonSets[0].name: Invalid value: "cni-*"`,
	`agents: [{name: a, csiDriver: d, except: [{namespace: a}]}]`:          `args.agents[0].except: Forbidden`,
	`agents: [{preset: cilium, pods: {selector: {app: web}}}]`:             `args.agents[0].pods.selector.app: Invalid value: unknown field; use one of matchExpressions, matchLabels`,
	`agents: [{preset: cilium, pods: {selector: {matchLabels: {a: on}}}}]`: `args.agents[0].pods.selector.matchLabels[a]: Invalid value: must be a string: put it in quotes`,
	`agents: [{preset: cilium, pods: {expression: "pods.spec"}}]`:          `args.agents[0].pods.expression: Invalid value: "pods.spec": does not compile: at 1:1: "undeclared reference to 'pods'`,
	`agents: [{preset: cilium, pods: {expression: "1 + 1"}}]`:              `args.agents[0].pods.expression: Invalid value: "1 + 1": must give true or false, not int`,

	`agents: [{preset: cilium, pods: {namespaceSelector: {matchExpressions: [{key: a, operator: in}]}}}]`: `args.agents[0].pods.namespaceSelector.matchExpressions[0].operator: Invalid value: "in"`,
}

func TestBadArgsAreRefusedWithTheirPath(t *testing.T) {
	for args, want := range badArgs {
		t.Run(args, func(t *testing.T) {
			_, err := load(t, args)
			require.Error(t, err)
			assert.Equal(t, want, err.Error()[:min(len(want), len(err.Error()))])
		})
	}
}

func TestAStoredAgentWithTheNameOfARuleKeepsItsPlaceAndMeaning(t *testing.T) {
	p := mustLoad(t, "agents: [{name: runtime, daemonSets: [{namespace: a}]}, {name: later, daemonSets: [{namespace: b}]}]")
	own, _ := p.Index("runtime")
	later, _ := p.Index("later")
	assert.Equal(t, own+1, later)
	assert.True(t, p.Runtime().IsEmpty())
}

func TestDetectKeepsThePresetsBesideAList(t *testing.T) {
	const list = "agents: [{name: mine, csiDriver: d, mode: Audit}, {preset: calico, minReady: 9s}]"
	alone := mustLoad(t, "detect: false\n"+list)
	assert.Equal(t, []string{"mine", "calico"}, alone.Names(alone.All()))

	p := mustLoad(t, list)
	names := p.Names(p.All())
	assert.Len(t, names, len(mustLoad(t, "").Agents)+1)
	names = p.Names(p.All().Without(p.Inferred()))
	assert.Equal(t, []string{"mine", "declared", "csi"}, names[len(names)-3:])
	calico, _ := p.Index("calico")
	assert.Equal(t, 9*time.Second, p.Agents[calico].MinReady)
	assert.Equal(t, []string{"mine"}, p.Names(p.All().Without(p.Enforced())))
}

func TestADaemonSetDeclaresItselfOnlyWhereTheOperatorAllows(t *testing.T) {
	p := mustLoad(t, "agentNamespaces: [infra]")
	for name, want := range map[string][]string{"kube-system/x": {"declared"}, "infra/x": {"declared"}, "tenant/x": nil} {
		assert.Equal(t, want, p.Names(p.Matching(build.Agent(name).DaemonSet("daemongate.io/agent=true"))), name)
	}
}

func TestAStoredExpressionWithAnUnknownFieldLoadsWithAWarning(t *testing.T) {
	p := mustLoad(t, `agents: [{preset: cilium, pods: {expression: "pod.spec.containers.exists(c, has(c.imag))"}}]`)
	assert.Equal(t, []string{`args.agents[0].pods.expression: a Container has no field "imag"; did you mean "image"?`}, p.Warnings)
	assert.Empty(t, mustLoad(t, "").Warnings, "a preset reads a field that pods do not have")
}

func TestEveryFaultGetsALine(t *testing.T) {
	_, err := load(t, "{mode: x, holdTimeout: 1h}")
	require.Error(t, err)
	assert.Len(t, strings.Split(err.Error(), "\n"), 2)
}

func TestTheLongestListLoadsBesideThePresets(t *testing.T) {
	lines := []string{"agents:"}
	for i := range 64 {
		lines = append(lines, fmt.Sprintf("- {name: a%d, csiDriver: d}", i))
	}
	args := strings.Join(lines, "\n")
	p := mustLoad(t, args)
	assert.Len(t, p.Names(p.All()), 64+len(presets.Detected()))
	assert.Equal(t, []string{"csi"}, p.Names(p.AnyDriver()))
	_, err := load(t, args+"\n- {name: more, csiDriver: d}")
	assert.ErrorContains(t, err, "must have at most 64 items")
}

func TestMatching(t *testing.T) {
	p := mustLoad(t, `
agents:
  - {name: named, daemonSets: [{namespace: a, name: x}]}
  - {name: labelled, daemonSets: [{namespace: "*", selector: {matchLabels: {role: agent}}}]}
  - {name: rest, daemonSets: [{namespace: "*"}], except: [{namespace: sandbox}, {namespace: "*", name: slow}]}`)
	for name, want := range map[string][]string{"a/x": {"named", "rest"}, "b/x": {"rest"}, "sandbox/x": nil, "a/slow": nil} {
		assert.Equal(t, want, p.Names(p.Matching(build.Agent(name).DaemonSet())), name)
	}
	assert.Equal(t, []string{"labelled"}, p.Names(p.Matching(build.Agent("sandbox/x").DaemonSet("role=agent"))))
}

func TestIgnoresTaint(t *testing.T) {
	p := mustLoad(t, `ignoreTaints: [example.com/starting, nidhogg.uswitch.com/*]`)
	for key, want := range map[string]bool{
		"node.kubernetes.io/not-ready": true, "karpenter.sh/unregistered": true, "node.cilium.io/agent-not-ready": true,
		"example.com/starting": true, "nidhogg.uswitch.com/kube-system.kiam": true,
		"example.com/starting-up": false, "node-role.kubernetes.io/control-plane": false, "nvidia.com/gpu": false,
	} {
		assert.Equal(t, want, p.IgnoresTaint(key), key)
	}
}

func TestAnExpressionIsStoppedAtItsLimits(t *testing.T) {
	pod := build.Pod("big").Annotate("text", strings.Repeat("a", 200_000))
	for i := range 50_000 {
		pod.Annotate(strconv.Itoa(i), "")
	}
	for i := range 200 {
		pod.Container(strconv.Itoa(i))
	}
	for source, fault := range map[string]string{
		`pod.metadata.annotations.exists(key, key.startsWith('example.com/'))`:         "its loops took 2500 steps",
		`pod.spec.containers.all(a, pod.spec.containers.all(b, a.name != ''))`:         "its loops took 2500 steps",
		`pod.spec.containers.all(a, !pod.metadata.annotations['text'].contains('xy'))`: "cost limit exceeded",
	} {
		e, _, err := compileExpression(podVariables, source)
		require.NoError(t, err)
		_, err = e.Matches(&Variables{Pod: pod.Pod})
		assert.ErrorContains(t, err, fault, source)
	}
}

func FuzzLoad(f *testing.F) {
	seeds := []string{`agents: [{preset: ztunnel, minReady: 1s}, {name: all, daemonSets: [{namespace: "*"}], except: [{namespace: a}]}]`, `
detect: true
agentNamespaces: [infra]
agents:
  - {preset: calico, mode: Audit, afterStartup: Ignore, nodeSelector: {matchLabels: {a: b}}}
  - name: tuned
    readyWhen: {conditions: [{type: A}], expression: "node.metadata.name != ''", pods: [{namespace: a, selector: {matchLabels: {a: b}}}]}`}
	for args := range badArgs {
		seeds = append(seeds, args)
	}
	for _, args := range seeds {
		data, err := yaml.YAMLToJSON([]byte(args))
		require.NoError(f, err)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		p, err := Load(data, field.NewPath("args"))
		if err != nil {
			for line := range strings.SplitSeq(err.Error(), "\n") {
				require.True(t, strings.HasPrefix(line, "args"), "no path in %q", line)
				require.False(t, strings.ContainsFunc(line, func(r rune) bool { return r < ' ' || r == 0x7f }), "control character in %q", line)
			}
			return
		}
		require.NotEmpty(t, p.Agents)
		require.LessOrEqual(t, p.HoldTimeout, 10*time.Minute)
		for i, agent := range p.Agents {
			index, _ := p.Index(agent.Name)
			require.Equal(t, i, index, "names are unique")
			require.True(t, agent.HasDaemonSets() || agent.CSIDriver != "" || agent.ReadyWhen != nil || agent.Rule != "")
			require.Positive(t, agent.StuckAfter)
		}
	})
}
