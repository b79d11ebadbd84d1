package watches

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clocktesting "k8s.io/utils/clock/testing"
)

func TestAWatchCountsFromTheEndOfItsListUntilItEnds(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("throttle") {
			w.WriteHeader(http.StatusTooManyRequests)
		}
		fmt.Fprintf(w, "a pod, %s, another", endOfList)
	}))
	defer server.Close()
	clock := clocktesting.NewFakeClock(time.Now())
	monitor := NewMonitor(clock, "pods")
	client := http.Client{Transport: monitor.Observe(http.DefaultTransport)}
	get := func(path string) io.ReadCloser {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+"/api/v1/"+path, nil)
		require.NoError(t, err)
		response, err := client.Do(request)
		require.NoError(t, err)
		t.Cleanup(func() { response.Body.Close() })
		return response.Body
	}
	connected := func() bool {
		clock.Step(catchUp)
		return monitor.behind() == ""
	}

	for _, path := range []string{"pods", "nodes?watch=true", "pods?watch=true&throttle"} {
		get(path)
		assert.False(t, connected(), path)
	}

	plain := get("pods?watch=true")
	assert.Equal(t, "pods", monitor.behind(), "it has had no time to catch up")
	assert.True(t, connected())
	require.NoError(t, plain.Close())
	assert.False(t, connected())

	listed := get("pods?watch=true&sendInitialEvents=true")
	for range len("a pod, ") + len(endOfList) {
		assert.False(t, connected())
		_, err := listed.Read(make([]byte, 1))
		require.NoError(t, err)
	}
	assert.True(t, connected())
	_, err := io.ReadAll(listed)
	require.NoError(t, err)
	assert.False(t, connected())
}
