package integration

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

// addCRD serves a cluster-scoped kind at v1, with any fields.
func (s *story) addCRD(group, kind, plural string) {
	s.Helper()
	s.kubectl("create", "-f", writeFile(s.T, fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[3]s.%[1]s}
spec:
  group: %[1]s
  scope: Cluster
  names: {kind: %[2]s, plural: %[3]s}
  versions:
    - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}`, group, kind, plural)))
	s.kubectl("wait", "--for=condition=Established", "crd", "--all")
}

// addEmptyNodePool adds the NodePool batch, whose nodes would be labelled pool=batch.
func (s *story) addEmptyNodePool(startupTaint string) {
	s.Helper()
	s.addCRD("karpenter.sh", "NodePool", "nodepools")
	s.kubectl("create", "-f", writeFile(s.T, fmt.Sprintf(`
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: batch}
spec:
  template:
    metadata: {labels: {pool: batch}}
    spec: {startupTaints: [{key: %q, effect: NoSchedule}]}`, startupTaint)))
}

// initValues waits until init prints each text, and returns the values.
func (s *story) initValues(texts ...string) (values string) {
	s.Helper()
	s.eventuallyRuns(func(t *assert.CollectT) {
		// The output includes standard error, so init must find no installation to warn of.
		output, code := s.cli("init", "--daemongate-namespace=absent")
		assert.Zero(t, code, output)
		for _, text := range texts {
			assert.Contains(t, output, text)
		}
		values = output
	})
	return values
}

func TestInitPrintsValuesThatCloseTheGapsBeforeTheInstall(t *testing.T) {
	s := newStory(t, cluster.Options{})
	s.join(build.Node("node"), s.installAgent(build.Agent("networking/calico-node")))
	s.addEmptyNodePool("example.com/tuning")
	s.cliSays("check --live", 0, "goes by the default args", "looks like preset calico")

	values := s.initValues("wholeCluster: true", "brake: true", "preset: calico", `ignoreTaints: ["example.com/tuning"]`)
	assert.NotEmpty(t, render(t, values).named("daemongate-routing"))
	output, code := s.cli("check", "--live", writeFile(t, values))
	assert.Zero(t, code, output)
	assert.Regexp(t, `calico .* networking/calico-node`, output)
	assert.NotContains(t, output, "To cover it")
}
