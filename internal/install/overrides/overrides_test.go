package overrides

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestABadEntryIsIgnoredAndTheOthersHold(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	const soon = `"since": "2030-01-01T00:00:00Z", "until": "2030-01-01T01:00:00Z"`
	data := map[string]string{
		"good": `{"agent": "cni", "selector": "pool=a", ` + soon + `}`, "by-hand": "agent: '*'\nsince: 2030-01-01T00:00:00Z\nuntil: 2030-01-02T00:00:00Z",
		"expired": `{"agent": "cni", "since": "2029-12-31T22:00:00Z", "until": "2029-12-31T23:00:00Z"}`,
	}
	faults := map[string]string{
		`{"agent": "cni", "nodes": "a", ` + soon + `}`:       `unknown field "nodes"`,
		`{"agent": "cin", ` + soon + `}`:                     `did you mean "cni"`,
		`{` + soon + `}`:                                     "unknown agent",
		`{"agent": "cni", "selector": "a in", ` + soon + `}`: "its selector",
		`{"agent": "cni"}`:                                   "both since and until",

		`{"agent": "cni", "since": "2029-12-01T00:00:00Z", "until": "2030-01-01T01:00:00Z"}`: "more than 24 hours",
		`{"agent": "cni", "since": "2030-01-03T00:00:00Z", "until": "2030-01-03T01:00:00Z"}`: "in the future",
	}
	for text := range faults {
		data[text] = text
	}
	read := Read(data, []string{"cni"}, now)
	assert.ElementsMatch(t, []string{"good", "by-hand"}, slices.Collect(maps.Keys(read.InForce)))
	assert.Equal(t, []string{"expired"}, read.Expired)
	for text, cause := range faults {
		assert.ErrorContains(t, read.Faults[text], cause)
	}
}
