package initialize

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/daemongate/daemongate/internal/cli/preflight"
	"github.com/daemongate/daemongate/internal/cli/session"
	"github.com/daemongate/daemongate/internal/config/configfile"
	"github.com/daemongate/daemongate/internal/policy/gaps"
)

func TestValuesFitTheCluster(t *testing.T) {
	const (
		unrouted = "routing: {enabled: false}\n"
		plain    = "args: {mode: Enforce}\n"
		hostile  = "x\nrepair: {enabled: true}\r\u0085\u2028\x1b[0m\""
	)
	cilium := gaps.Gap{Kind: gaps.NearMiss, Agent: "cilium", Args: "agents:\n  - preset: cilium\n", Trusted: true}
	defaults, err := configfile.Default()
	require.NoError(t, err)
	for name, c := range map[string]struct {
		facts preflight.Facts
		gaps  []gaps.Gap
		want  string
	}{
		"no engine":           {want: unrouted + plain},
		"an admission policy": {facts: preflight.Facts{Engine: preflight.AdmissionPolicy}, want: "routing: {enabled: true, wholeCluster: true}\n" + plain},
		"Kyverno": {
			facts: preflight.Facts{Engine: preflight.Kyverno},
			want:  "routing: {enabled: true, engine: Kyverno, allNamespaces: true, daemonSets: true}\n" + plain,
		},
		"autoscalers": {
			facts: preflight.Facts{Karpenter: true, ClusterAutoscaler: true},
			want:  unrouted + plain + "karpenter: {brake: true, replaceStuckNodes: false}\nclusterAutoscaler: {placeholders: true}",
		},
		"taints": {
			facts: preflight.Facts{Taints: []preflight.Taint{{Key: "node.cilium.io/agent-not-ready"}, {Key: "true"}}},
			want:  unrouted + `args: {mode: Enforce, ignoreTaints: ["true"]}`,
		},
		"an agent is listed once": {gaps: []gaps.Gap{cilium, cilium}, want: unrouted + "args: {mode: Enforce, agents: [{preset: cilium}]}"},
		"what a tenant could make is only suggested": {
			gaps: []gaps.Gap{{Kind: gaps.NearMiss, Agent: "cilium", Args: cilium.Args}, {Kind: gaps.NearMiss, Agent: "declared", Args: "agentNamespaces: [a]\n"}},
			want: unrouted + plain,
		},
		"text stays text": {
			facts: preflight.Facts{Taints: []preflight.Taint{{Key: hostile, SeenIn: hostile}}, Findings: []preflight.Finding{{Problem: hostile}}},
			want:  unrouted + plain,
		},
	} {
		t.Run(name, func(t *testing.T) {
			values := valuesFor(&cluster{Facts: c.facts, gaps: c.gaps, version: hostile, platform: "Other", defaults: defaults.Profiles[0].Policy})
			_, err := session.ParseConfig([]byte(values))
			require.NoError(t, err, values)
			got, err := yaml.YAMLToJSON([]byte(values))
			require.NoError(t, err)
			assert.YAMLEq(t, "platform: Other\n"+c.want, string(got))
		})
	}
}

func TestThePlatformIsKnownByVersionOrAPI(t *testing.T) {
	for _, c := range []struct{ version, api, want string }{
		{"v1.35.1-gke.100", "v1", "GKE"},
		{"v1.35.1", "networking.gke.io/v1", "GKE"},
		{"v1.35.1", "security.openshift.io/v1", "OpenShift"},
		{"v1.34.2-eks-1", "v1", "Other"},
	} {
		assert.Equal(t, c.want, platformOf(c.version, []string{c.api}))
	}
}
