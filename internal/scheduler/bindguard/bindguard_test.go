package bindguard

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

func TestOnlyARepeatedBindingIsChecked(t *testing.T) {
	closed := errors.New("the node has closed")
	pass, fail := func(context.Context) error { return nil }, func(context.Context) error { return closed }
	web := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"}}
	for name, c := range map[string]struct {
		begin           func(*Guard)
		throttled, sent int32
		want            error
	}{
		"sent once":               {begin: func(g *Guard) { g.Begin(web, false, fail) }, sent: 1},
		"repeated, and passes":    {begin: func(g *Guard) { g.Begin(web, false, pass) }, throttled: 2, sent: 3},
		"repeated, and fails":     {begin: func(g *Guard) { g.Begin(web, false, fail) }, throttled: 2, sent: 1, want: closed},
		"ended":                   {begin: func(g *Guard) { g.Begin(web, false, fail)() }, throttled: 1, sent: 2},
		"another namespace's pod": {begin: func(g *Guard) { g.Begin(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "web"}}, false, fail) }, throttled: 1, sent: 2},
		"an earlier pod of that name ends late": {begin: func(g *Guard) {
			defer g.Begin(web, false, pass)()
			g.Begin(web, false, fail)
		}, throttled: 1, sent: 1, want: closed},
	} {
		t.Run(name, func(t *testing.T) {
			var sent atomic.Int32
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				if sent.Add(1) <= c.throttled {
					w.Header().Set("Retry-After", "0")
					w.WriteHeader(http.StatusTooManyRequests)
				}
			}))
			defer server.Close()
			guard := new(Guard)
			// Some proxies serve a cluster under a path.
			client, err := kubernetes.NewForConfig(&rest.Config{Host: server.URL + "/clusters/a", WrapTransport: guard.Wrap})
			require.NoError(t, err)
			c.begin(guard)

			err = client.CoreV1().Pods("shop").Bind(t.Context(), &corev1.Binding{ObjectMeta: web.ObjectMeta}, metav1.CreateOptions{})
			require.ErrorIs(t, err, c.want)
			assert.Equal(t, c.sent, sent.Load())
		})
	}
}
