package cluster

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"sync/atomic"

	"k8s.io/client-go/rest"
)

// Proxy stands between a scheduler and the API server, and misbehaves on demand.
type Proxy struct {
	*httptest.Server
	throttles atomic.Pointer[func(*http.Request) bool]
}

// StartProxy serves on loopback until ctx ends.
func (c *Cluster) StartProxy(ctx context.Context) (*Proxy, error) {
	target, err := url.Parse(c.Config.Host)
	if err != nil {
		return nil, err
	}
	transport, err := rest.TransportFor(rest.AnonymousClientConfig(c.Config))
	if err != nil {
		return nil, err
	}
	certificate, err := tls.LoadX509KeyPair(c.path("apiserver.crt"), c.path("apiserver.key"))
	if err != nil {
		return nil, err
	}
	quiet := log.New(io.Discard, "", 0)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.Transport, forward.FlushInterval, forward.ErrorLog = transport, -1, quiet

	p := &Proxy{}
	p.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if throttles := p.throttles.Load(); throttles != nil && *throttles != nil && (*throttles)(r) {
			w.Header().Set("Retry-After", "1")
			http.Error(w, "throttled", http.StatusTooManyRequests)
			return
		}
		forward.ServeHTTP(w, r)
	}))
	p.EnableHTTP2, p.TLS, p.Config.ErrorLog = true, &tls.Config{Certificates: []tls.Certificate{certificate}}, quiet
	p.StartTLS()
	context.AfterFunc(ctx, func() { _ = p.Config.Close() })
	return p, nil
}

// Throttle answers the chosen requests with 429, until it is called with nil.
func (p *Proxy) Throttle(chosen func(*http.Request) bool) { p.throttles.Store(&chosen) }
