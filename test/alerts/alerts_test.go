//go:build promtool

// Package alerts tests the chart's monitoring files with Prometheus' own tool.
package alerts

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func promtool(t *testing.T, args ...string) {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), "promtool", args...).CombinedOutput()
	require.NoError(t, err, string(output))
}

func TestAlertsFireWhenTheyShould(t *testing.T) {
	promtool(t, "test", "rules", "testdata/cases.yaml", "testdata/controller-cases.yaml")
}

func TestEachAlertHasACaseAndARunbookEntry(t *testing.T) {
	rules := read(t, "../../manifests/chart/files/alerts.yaml") + read(t, "../../manifests/chart/files/controller-alerts.yaml")
	alerts := regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(rules, -1)
	require.NotEmpty(t, alerts)
	for _, alert := range alerts {
		assert.Contains(t, read(t, "testdata/cases.yaml")+read(t, "testdata/controller-cases.yaml"), "alertname: "+alert[1])
		assert.Contains(t, read(t, "../../docs/tasks/troubleshooting.md"), "### "+alert[1]+"\n")
		assert.Contains(t, rules, "/docs/tasks/troubleshooting.md#"+strings.ToLower(alert[1])+`"`, "its runbook_url")
	}
}

func TestTheDashboardsQueriesParse(t *testing.T) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal([]byte(read(t, "../../manifests/chart/files/dashboard.json")), &dashboard))
	require.NotEmpty(t, dashboard.Panels)
	var rules strings.Builder
	rules.WriteString("groups:\n- name: dashboard\n  rules:\n")
	for i, panel := range dashboard.Panels {
		for j, target := range panel.Targets {
			fmt.Fprintf(&rules, "  - {record: panel%d_%d, expr: %q}\n", i, j, strings.ReplaceAll(target.Expr, "$__rate_interval", "5m"))
		}
	}
	path := filepath.Join(t.TempDir(), "rules.yaml")
	require.NoError(t, os.WriteFile(path, []byte(rules.String()), 0o600))
	promtool(t, "check", "rules", path)
}
