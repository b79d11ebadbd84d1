// Package bindguard checks a binding again as it is sent, if time may have passed since our PreBind. The client
// repeats a binding that fails, a throttled one for ten seconds or more. And another plugin's PreBind may follow ours.
package bindguard

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	corev1 "k8s.io/api/core/v1"
)

// Check returns why the pod may no longer be bound, or nil.
type Check func(context.Context) error

// Guard checks bindings as they are sent. It is safe for concurrent use, and its zero value is ready.
type Guard struct {
	// bindings has a *binding under "NAMESPACE/pods/NAME", as in the request's path.
	bindings sync.Map
}

type binding struct {
	check Check
	// stale is set once the last check is too old to go by.
	stale atomic.Bool
}

// Begin guards the pod's binding until end is called. With checkFirst, its first request is checked too. A nil Guard does nothing.
func (g *Guard) Begin(pod *corev1.Pod, checkFirst bool, check Check) (end func()) {
	if g == nil {
		return func() {}
	}
	key, b := pod.Namespace+"/pods/"+pod.Name, &binding{check: check}
	b.stale.Store(checkFirst)
	g.bindings.Store(key, b)
	// By the time that end is called, a new pod of the same name may have stored its own binding.
	return func() { g.bindings.CompareAndDelete(key, b) }
}

// Wrap wraps the transport of the client that binds, so that the Guard checks its bindings.
func (g *Guard) Wrap(inner http.RoundTripper) http.RoundTripper { return transport{g, inner} }

type transport struct {
	*Guard
	inner http.RoundTripper
}

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	if b := t.bindingOf(request); b != nil && b.stale.Swap(true) {
		if err := b.check(request.Context()); err != nil {
			_ = request.Body.Close()
			return nil, fmt.Errorf("the binding was not sent: %w", err)
		}
	}
	return t.inner.RoundTrip(request)
}

// WrappedRoundTripper lets client-go reach the connections below.
func (t transport) WrappedRoundTripper() http.RoundTripper { return t.inner }

func (g *Guard) bindingOf(request *http.Request) *binding {
	podPath, binds := strings.CutSuffix(request.URL.Path, "/binding")
	if !binds {
		return nil
	}
	_, key, _ := strings.Cut(podPath, "/api/v1/namespaces/")
	found, _ := g.bindings.Load(key)
	b, _ := found.(*binding)
	return b
}
