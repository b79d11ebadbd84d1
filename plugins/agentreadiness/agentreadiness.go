// Package agentreadiness is a kube-scheduler plugin that binds a pod only to a
// node on which the DaemonSet agents that it needs are ready.
//
// Add it to a scheduler with
//
//	app.NewSchedulerCommand(app.WithPlugin(agentreadiness.Name, agentreadiness.New))
package agentreadiness

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/scheduler/plugin"
)

// Name is the plugin's name in a KubeSchedulerConfiguration.
const Name = plugin.Name

// New builds the plugin for one profile. It works until ctx ends.
func New(ctx context.Context, args runtime.Object, handle kube.Handle) (kube.Plugin, error) {
	return plugin.Host{}.New(ctx, args, handle)
}
