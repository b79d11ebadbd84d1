package leaderview

import (
	"encoding/json"
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/daemongate/daemongate/internal/readiness"
)

func TestALargeViewIsCutAndKeepsWhatTimestampsCannotTell(t *testing.T) {
	var reports []readiness.NodeReport
	for i := range 5000 {
		reports = append(reports, readiness.NodeReport{Name: fmt.Sprint("node-", i), Verdicts: []readiness.Verdict{{Agent: "cni", State: readiness.Stuck, Cause: readiness.NoPod}}})
	}
	assert.False(t, NewProfile(reports[:100], MaxBytes).Truncated)

	profile := NewProfile(append(reports, readiness.NodeReport{Name: "rebooted", Doubted: []string{"kube-system/cni"}}), MaxBytes)
	assert.True(t, profile.Truncated)
	assert.Equal(t, "rebooted", profile.Nodes[0].Name)
	encoded, err := json.Marshal(profile.Nodes)
	require.NoError(t, err)
	assert.InDelta(t, MaxBytes, len(encoded), 200)
}
