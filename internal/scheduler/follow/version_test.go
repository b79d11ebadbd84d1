package follow

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/version"
	apiversion "k8s.io/apimachinery/pkg/version"
)

func TestEmulationFor(t *testing.T) {
	binary := version.MustParse("1.37.2")
	for server, want := range map[apiversion.Info]string{
		{GitVersion: "v1.34.3"}:             "1.34",
		{GitVersion: "v1.35.1-eks-4096722"}: "1.35",
		{GitVersion: "v1.36.0+k3s1"}:        "1.36",
		{GitVersion: "v1.37.0"}:             "",
		{GitVersion: "v1.38.0-alpha.1"}:     "",

		{GitVersion: "v1.37.2", EmulationMajor: "1", EmulationMinor: "35"}: "1.35",
	} {
		got, err := emulationFor(&server, binary)
		require.NoError(t, err)
		assert.Equal(t, want, got, server.GitVersion)
	}
	_, err := emulationFor(&apiversion.Info{GitVersion: "v1.33.9"}, binary)
	require.ErrorContains(t, err, "Kubernetes 1.33, but daemongate needs 1.34 or later")
	_, err = emulationFor(&apiversion.Info{GitVersion: "what"}, binary)
	require.ErrorContains(t, err, `version "what"`)
}

func TestAServerThatIsTwoMinorVersionsAheadIsTooNew(t *testing.T) {
	for server, want := range map[string]bool{"v1.37.9": false, "v1.38.4-gke.1": false, "v1.39.0-eks-1": true} {
		assert.Equal(t, want, isTooNew(&apiversion.Info{GitVersion: server}, version.MustParse("1.37.2")), server)
	}
}
