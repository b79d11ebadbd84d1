package configfile

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"
)

const header = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"

const clean = header + `leaderElection:
  leaderElect: true
profiles:
  - schedulerName: daemongate
    plugins:
      multiPoint:
        enabled: [{name: AgentReadiness}]
    pluginConfig:
      - name: AgentReadiness
        args:
          detect: false
          agents:
            - {name: a, minReady: 5s, csiDriver: disk}
            - {name: b, minReady: 5s, csiDriver: disk}
`

func utf16LE(text string) string {
	data := []byte{0xff, 0xfe}
	for _, unit := range utf16.Encode([]rune(text)) {
		data = append(data, byte(unit), byte(unit>>8))
	}
	return string(data)
}

func TestAFileAsPeopleSaveItGivesTheSameResult(t *testing.T) {
	want, err := Parse([]byte(clean))
	require.NoError(t, err)
	compact, err := yaml.YAMLToJSON([]byte(clean))
	require.NoError(t, err)
	tabbed, err := json.MarshalIndent(json.RawMessage(compact), "", "\t")
	require.NoError(t, err)
	anchored := strings.Replace(clean, "- {name: a,", "- &a {name: a,", 1)

	for name, variant := range map[string]string{
		"CRLF":              strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM":               "\ufeff" + clean,
		"UTF-16":            utf16LE(clean),
		"trailing spaces":   strings.ReplaceAll(clean, "\n", "  \n"),
		"comments":          "# ours\n" + strings.ReplaceAll(clean, "\n", " # why\n"),
		"empty documents":   "---\n# nothing\n---\n" + clean + "---\n",
		"yes for true":      strings.Replace(clean, "true", "yes", 1),
		"merge, then a key": strings.Replace(anchored, "{name: b, minReady: 5s, csiDriver: disk}", "{<<: *a, name: b}", 1),
		"a key, then merge": strings.Replace(anchored, "{name: b, minReady: 5s, csiDriver: disk}", "{name: b, <<: *a}", 1),
		"JSON":              string(compact),
		"JSON with tabs":    "\ufeff" + strings.ReplaceAll(string(tabbed), "\n", "\r\n"),
	} {
		t.Run(name, func(t *testing.T) {
			got, err := Parse([]byte(variant))
			require.NoError(t, err)
			assert.Equal(t, want, got)
		})
	}
}

func TestABadFileGetsAMessageThatNamesTheCause(t *testing.T) {
	replace := func(old, with string) string { return strings.Replace(clean, old, with, 1) }
	for want, file := range map[string]string{
		"the file is empty":                       "# nothing\n",
		"line 17: a second YAML document begins":  clean + "---\n" + clean,
		`mapping key "kind" already defined`:      clean + "kind: Again\n",
		`not "v1" and "ConfigMap"`:                "apiVersion: v1\nkind: ConfigMap\n",
		"line 1: expected the fields":             "- a\n",
		`unknown field "leaderelection"`:          replace("leaderElection", "leaderelection"),
		"leaderElection.leaderElect of type bool": replace("true", `"true"`),
		"larger than 4 MiB":                       clean + strings.Repeat("#", 4<<20),
		"with its aliases written out":            clean + "a: &a " + strings.Repeat("x", 200_000) + "\nb: [" + strings.Repeat("*a,", 20_000) + "]",
		"args.holdTimeout: Invalid value":         replace("  agents:", "  holdTimeout: .nan\n          agents:"),
		"parallelism":                             clean + "parallelism: -1\n",

		`profiles[0].pluginConfig[0].args.agents[0].minReady`:                replace("5s", "5"),
		`profiles[0].pluginConfig[0].name: Invalid value: "agentReadiness"`:  replace("- name: AgentReadiness", "- name: agentReadiness"),
		`enabled[0].name: Invalid value: "AgentReadyness"`:                   replace("{name: AgentReadiness}", "{name: AgentReadyness}"),
		`profiles[0].plugins.multiPoint.enabled: Required value`:             replace("multiPoint", "filter"),
		`or this profile gates nothing`:                                      header + "profiles: [{schedulerName: daemongate}]",
		`profiles[0].plugins.postFilter.enabled: Required value: add {name:`: replace("    plugins:\n", "    plugins:\n      postFilter: {disabled: [{name: '*'}]}\n"),
	} {
		t.Run(want, func(t *testing.T) {
			_, err := Parse([]byte(file))
			assert.ErrorContains(t, err, want)
		})
	}
}

func TestAFileThatEnablesThePluginAtPreEnqueueLoads(t *testing.T) {
	file, err := Parse([]byte(strings.Replace(clean, "    plugins:\n", "    plugins:\n      preEnqueue: {enabled: [{name: AgentReadiness}, {name: SchedulingGates}]}\n", 1)))
	require.NoError(t, err)
	enabled := file.Scheduler.Profiles[0].Plugins.PreEnqueue.Enabled
	require.Len(t, enabled, 1)
	assert.Equal(t, "SchedulingGates", enabled[0].Name)
}

func TestALabelValueThatLooksLikeADateStaysAsTyped(t *testing.T) {
	file, err := Parse([]byte(strings.Replace(clean, "name: a,", "name: a, pods: {selector: {matchLabels: {since: 2024-01-01}}},", 1)))
	require.NoError(t, err)
	assert.Equal(t, "since=2024-01-01", file.Profiles[0].Policy.Agents[0].PodSelector.String())
}

func TestDefaultsKeepUsApartFromTheClustersOwnScheduler(t *testing.T) {
	file, err := Default()
	require.NoError(t, err)
	assert.Equal(t, "daemongate", file.Scheduler.LeaderElection.ResourceName)
	require.Len(t, file.Profiles, 1)
	assert.Equal(t, "daemongate", file.Profiles[0].SchedulerName)
	assert.True(t, file.Profiles[0].Policy.Detected)

	file, err = Parse([]byte(header + "leaderElection: {resourceName: mine}\nclientConnection: {qps: 5}"))
	require.NoError(t, err)
	assert.Equal(t, "mine", file.Scheduler.LeaderElection.ResourceName)
	assert.InDelta(t, 5, file.Scheduler.ClientConnection.QPS, 0)
}

func TestForeignPlugins(t *testing.T) {
	file, err := Parse([]byte(strings.Replace(clean, "enabled: [", "enabled: [{name: NodeResourcesFit}, {name: NodeResorcesFit}, ", 1)))
	require.NoError(t, err)
	assert.Equal(t, []string{"NodeResorcesFit"}, file.ForeignPlugins())
}

func TestEveryExampleLoads(t *testing.T) {
	paths, err := filepath.Glob("../../../manifests/examples/*.yaml")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		file, err := Read(path)
		require.NoError(t, err)
		assert.Len(t, file.Profiles, 1, path)
	}
}

func TestAMissingFileIsNamed(t *testing.T) {
	_, err := Read(filepath.Join(t.TempDir(), "absent.yaml"))
	require.ErrorIs(t, err, os.ErrNotExist)
	assert.ErrorContains(t, err, "absent.yaml")
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{clean, header, "a: &a [*a]", "? [a]\n: b", "a: .nan", "<<: 1", utf16LE(clean)} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		file, err := Parse(data)
		if err != nil {
			require.NotEmpty(t, err.Error())
			return
		}
		// What kube-scheduler is handed must mean the same as what we checked.
		handed, err := json.Marshal(file.Scheduler)
		require.NoError(t, err)
		again, err := Parse(handed)
		require.NoError(t, err)
		require.Len(t, again.Profiles, len(file.Profiles))
	})
}

func TestAFileBeyondALimitIsRefusedBriefly(t *testing.T) {
	numbered := func(count int, format string) string {
		var text strings.Builder
		for i := range count {
			fmt.Fprintf(&text, format, i)
		}
		return text.String()
	}
	for want, file := range map[string]string{
		`mapping key "a" already defined`:  header + strings.Repeat("a: 1\n", 3000),
		"more than 1000 keys":              header + numbered(60_000, "k%d: 1\n"),
		"more than 100000 keys and values": header + "a: [" + numbered(100_001, "%d,") + "]",
		"must have at most 64 items":       header + "profiles:\n" + numbered(3000, "- {schedulerName: p%d, plugins: {multiPoint: {enabled: [{name: AgentReadiness}]}}}\n"),
		"and 4980 more faults":             strings.Replace(clean, "detect: false", "ignoreTaints: ["+numbered(5000, "'=%d',")+"]", 1),
		"must be a taint's key":            strings.Replace(clean, "detect: false", "ignoreTaints: ["+strings.Repeat("x", 1<<20)+"]", 1),
	} {
		_, err := Parse([]byte(file))
		require.Error(t, err, want)
		require.Less(t, len(err.Error()), 10_000, want)
		assert.ErrorContains(t, err, want)
	}
}
