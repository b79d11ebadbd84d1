package needs

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/test/build"
)

func TestAMemoHoldsForOneVersionOfOnePodAndOfItsNamespace(t *testing.T) {
	r := newResolver(t, `
agents:
  - {name: a, daemonSets: [{namespace: kube-system, name: a}], pods: {expression: "'on' in pod.metadata.?labels.orValue({})"}}
  - {name: b, daemonSets: [{namespace: kube-system, name: b}], pods: {expression: "'on' in namespaceObject.metadata.?labels.orValue({})"}}`).WithMemo()
	pod := build.Pod("web")
	pod.UID, pod.ResourceVersion = "first", "1"
	needed := func() policy.Set {
		needs, err := r.Of(pod.Pod, r.Policy.All())
		require.NoError(t, err)
		return needs.Agents
	}
	require.Zero(t, needed())

	pod.Label("on", "")
	assert.Zero(t, needed(), "the expression ran again for the same version")
	pod.ResourceVersion = "2"
	assert.Equal(t, policy.Only(0), needed())

	namespace, err := r.Namespaces.Get(pod.Namespace)
	require.NoError(t, err)
	namespace.Labels, namespace.ResourceVersion = map[string]string{"on": ""}, "3"
	assert.Equal(t, r.Policy.All(), needed())

	pod.UID, pod.Labels = "second", nil
	assert.Equal(t, policy.Only(1), needed())
}
