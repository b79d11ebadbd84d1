package plugin

import (
	"github.com/daemongate/daemongate/internal/kube/watches"
	"github.com/daemongate/daemongate/internal/scheduler/bindguard"
	"github.com/daemongate/daemongate/internal/scheduler/leadership"
	"github.com/daemongate/daemongate/internal/scheduler/report"
	"github.com/daemongate/daemongate/internal/scheduler/upstream"
)

// Host is what our own scheduler command gives the plugin beyond the framework's Handle.
// In a scheduler of someone else's it is the zero value, and the plugin does without each part.
type Host struct {
	// Lease stops a replica that has lost the election from binding.
	Lease *leadership.Lease
	// Watches stops binding while the caches cannot be trusted.
	Watches *watches.Monitor
	// BindGuard checks a binding again when the client repeats it. Without one, the plugin installs its own.
	BindGuard *bindguard.Guard
	// EndedHolds keeps the end of a hold from waking pods that gain nothing by it.
	EndedHolds *upstream.EndedHolds
	// Publisher shows the verdicts to kubectl daemongate.
	Publisher *report.Publisher
}
