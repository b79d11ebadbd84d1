// Command kubectl-daemongate tells why a pod waits, and which pods started too early.
package main

import (
	"os"

	"github.com/daemongate/daemongate/internal/cli"
)

func main() {
	os.Exit(cli.Main(os.Args))
}
