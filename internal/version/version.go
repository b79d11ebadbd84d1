// Package version holds daemongate's own version. It stays out of
// component-base's gitVersion, which version emulation parses as Kubernetes'.
package version

import (
	"fmt"
	"runtime"
	"runtime/debug"
)

// version is set by the linker.
var version = "devel"

// String gives our version, and that of the Kubernetes that is built in.
func String() string {
	return fmt.Sprintf("daemongate %s, Kubernetes %s, %s %s/%s", version, kubernetes(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

func kubernetes() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			if module.Path == "k8s.io/kubernetes" && module.Replace != nil {
				return module.Replace.Version
			} else if module.Path == "k8s.io/kubernetes" {
				return module.Version
			}
		}
	}
	return "unknown"
}
