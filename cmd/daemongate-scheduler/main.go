// Command daemongate-scheduler is kube-scheduler with the AgentReadiness plugin.
package main

import (
	"os"

	"github.com/daemongate/daemongate/pkg/command"
)

func main() {
	os.Exit(command.Main("daemongate-scheduler"))
}
