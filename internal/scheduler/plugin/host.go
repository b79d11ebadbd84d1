package plugin

import (
	"cmp"
	"net/http"
	"sync"

	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"github.com/daemongate/daemongate/internal/install/overrides"
	"github.com/daemongate/daemongate/internal/kube/watches"
	"github.com/daemongate/daemongate/internal/scheduler/bindguard"
	"github.com/daemongate/daemongate/internal/scheduler/leadership"
	"github.com/daemongate/daemongate/internal/scheduler/report"
)

// Host is what our own scheduler command gives the plugin beyond the framework's Handle.
// In a scheduler of someone else's it is the zero value, and the plugin does without each part.
type Host struct {
	// Guards are installed in the client by the plugin. If there are none, the plugin makes its own.
	Guards
	// Lease stops a replica that has lost the election from binding.
	Lease *leadership.Lease
	// Overrides are those of kubectl daemongate open.
	Overrides *overrides.Watcher
	// Publisher shows the verdicts to kubectl daemongate.
	Publisher *report.Publisher
}

// Guards sit in the transport of the scheduler's client.
type Guards struct {
	// Watches stops binding while the caches cannot be trusted.
	Watches *watches.Monitor
	// Bindings checks a binding again when the client repeats it.
	Bindings *bindguard.Guard

	installed *sync.Once
}

// NewGuards returns guards that let nothing be bound until they are installed.
func NewGuards() Guards {
	return Guards{watches.NewMonitor(clock.RealClock{}, "pods", "nodes", "daemonsets", "csinodes", "namespaces"), new(bindguard.Guard), new(sync.Once)}
}

// Install puts the guards into the client's transport, once. The first call must come before
// anything else uses the client. It returns false for a client that sends no HTTP, such as a fake.
func (g Guards) Install(client kubernetes.Interface) bool {
	// All groups of a clientset share one HTTP client.
	restClient, _ := client.CoreV1().RESTClient().(*rest.RESTClient)
	if restClient == nil || restClient.Client == nil {
		return false
	}
	g.installed.Do(func() {
		restClient.Client.Transport = g.Bindings.Wrap(g.Watches.Observe(cmp.Or(restClient.Client.Transport, http.DefaultTransport)))
	})
	return true
}
