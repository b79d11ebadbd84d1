package preflight

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

func TestAcceptTakesPatterns(t *testing.T) {
	finding := Finding{ID: "Ungated/shop/deployment/web"}
	for pattern, want := range map[string]bool{
		finding.ID: true, "Ungated/*": true, "*/shop/*": true, "*": true,
		"Ungated": false, "Ungated/shop": false, "shop/*": false, "Ungated/sho./*": false, "[": false, "": false,
	} {
		assert.Equal(t, want, finding.matches(pattern), pattern)
	}
}

func TestWholeClusterIsAdvisedOnlyWhereItWouldHelp(t *testing.T) {
	for _, c := range []struct {
		engine    Engine
		installed coverage
		advised   string
	}{
		{AdmissionPolicy, routesNothing, "routing.wholeCluster"},
		{AdmissionPolicy, routesAllNamespaces, "routing.wholeCluster"},
		{AdmissionPolicy, routesWholeCluster, ""},
		{Kyverno, routesSome, "routing.allNamespaces"},
		{Kyverno, routesAllNamespaces, ""},
		{NoEngine, routesNothing, ""},
	} {
		cure := routingCure(c.engine, c.installed)
		for _, value := range []string{"routing.wholeCluster", "routing.allNamespaces"} {
			assert.Equal(t, value == c.advised, strings.Contains(cure, value), cure)
		}
	}
}

func TestAStandInKnowsOnlyWhatItsTemplateTells(t *testing.T) {
	var pool nodePool
	require.NoError(t, yaml.Unmarshal([]byte(`
metadata: {name: gpu}
spec:
  template:
    metadata: {labels: {team: ml}}
    spec:
      requirements:
        - {key: kubernetes.io/arch, operator: In, values: [arm64]}
        - {key: tier, operator: In, values: [a, b]}`), &pool))
	s := standInFor(pool)
	assert.Equal(t, map[string]string{poolLabel: "gpu", "team": "ml", "kubernetes.io/arch": "arm64"}, s.node.Labels)
	for label, want := range map[string]bool{
		"tier": true, "kubernetes.io/os": true, "karpenter.k8s.aws/instance-family": true,
		"team": false, "kubernetes.io/arch": false, poolLabel: false, "other": false, "node-role.kubernetes.io/control-plane": false,
	} {
		assert.Equal(t, want, s.mayHave(label), label)
	}
}
