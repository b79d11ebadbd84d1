// Command daemongate-controller does what needs more than a scheduler's rights.
package main

import (
	"os"

	"github.com/daemongate/daemongate/internal/controller"
)

func main() {
	os.Exit(controller.Main())
}
