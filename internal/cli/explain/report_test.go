package explain

import (
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/yaml"

	"github.com/daemongate/daemongate/internal/cli/inquiry"
	"github.com/daemongate/daemongate/internal/cli/output"
)

func TestTextFromTheClusterPutsNoControlCharacterOnTheTerminal(t *testing.T) {
	const hostile = "a\x1b[2J\r\n\t\x7f\u009b\u202e%s é"
	r := &report{Answer: inquiry.Answer{Summary: hostile, Next: hostile}, SchedulerMessage: hostile, Needs: []need{{Rule: hostile}}, Blockers: []inquiry.Blocker{{Pod: hostile}}}
	for _, format := range []string{"", "json", "yaml"} {
		text, err := output.Render(r, format, &output.Screen{})
		require.NoError(t, err)
		assert.False(t, strings.ContainsFunc(text, func(r rune) bool { return r != '\n' && !strconv.IsPrint(r) }), "%q", text)
		assert.Contains(t, text, "%s é")
		if format != "" {
			var back report
			require.NoError(t, yaml.Unmarshal([]byte(text), &back))
			assert.Equal(t, hostile, back.Summary, "escaping must lose nothing")
		}
	}
}
