package integration

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/daemongate/daemongate/test/cluster"
)

// What users stored with a release loads in every later one. testdata/released has
// a folder for each release, whose files never change.

func released(t *testing.T, pattern string) []string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(cluster.Root(), "test", "integration", "testdata", "released", "*", pattern))
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	return paths
}

func contentOf(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

// loaded returns a configuration as the scheduler has understood it.
func loaded(t *testing.T, config string) string {
	t.Helper()
	written := filepath.Join(t.TempDir(), "written.yaml")
	output, code := execute(t, cluster.Daemongate, "--config", writeFile(t, config), "--write-config-to", written, "--master=https://127.0.0.1:1", "--secure-port=0")
	require.Zero(t, code, output)
	return contentOf(t, written)
}

func TestReleasedConfigurationsLoadWhole(t *testing.T) {
	t.Parallel()
	for _, path := range released(t, "configs/*.yaml") {
		config := contentOf(t, path)
		assert.Equal(t, pluginArgs(t, config), pluginArgs(t, loaded(t, config)), path)
		output, code := execute(t, cluster.CLI, "check", path)
		assert.Zero(t, code, output)
	}
}

func TestReleasedValuesRender(t *testing.T) {
	t.Parallel()
	for _, defaults := range released(t, "chart/values.yaml") {
		// helm upgrade --reuse-values renders the new templates with the old chart's defaults, and none of the new one's.
		reused := filepath.Join(t.TempDir(), "chart")
		require.NoError(t, os.CopyFS(reused, os.DirFS(chartPath())))
		require.NoError(t, os.WriteFile(filepath.Join(reused, "values.yaml"), []byte(contentOf(t, defaults)), 0o600))
		stored, err := filepath.Glob(filepath.Join(filepath.Dir(defaults), "..", "values", "*.yaml"))
		require.NoError(t, err)
		require.NotEmpty(t, stored)

		for _, path := range append(stored, defaults) {
			for _, chart := range []string{chartPath(), reused} {
				values := contentOf(t, path)
				config := find[corev1.ConfigMap](t, renderChart(t, chart, values)).Data["config.yaml"]
				// The SIG's plugins are in the other build.
				if !strings.HasSuffix(path, "sig.yaml") {
					config = loaded(t, config)
				}
				assert.Equal(t, argsOfValues(t, values), pluginArgs(t, config), path)
			}
		}
	}
}

// pluginArgs returns those of the first profile.
func pluginArgs(t *testing.T, config string) map[string]json.RawMessage {
	t.Helper()
	var parsed struct {
		Profiles []struct {
			PluginConfig []struct {
				Name string
				Args map[string]json.RawMessage
			}
		}
	}
	require.NoError(t, yaml.Unmarshal([]byte(config), &parsed))
	require.NotEmpty(t, parsed.Profiles)
	args := map[string]json.RawMessage{}
	for _, plugin := range parsed.Profiles[0].PluginConfig {
		if plugin.Name == "AgentReadiness" {
			maps.Copy(args, plugin.Args)
		}
	}
	return args
}

func argsOfValues(t *testing.T, values string) map[string]json.RawMessage {
	t.Helper()
	parsed := struct{ Args map[string]json.RawMessage }{map[string]json.RawMessage{}}
	require.NoError(t, yaml.Unmarshal([]byte(values), &parsed))
	return parsed.Args
}
