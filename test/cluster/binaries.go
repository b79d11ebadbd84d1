package cluster

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// Make targets of the programs that a cluster runs, below the repository's root.
const (
	Daemongate        = "bin/daemongate-scheduler"
	Controller        = "bin/daemongate-controller"
	CLI               = "bin/kubectl-daemongate"
	OwnBuild          = "bin/tools/ownbuild"
	StockScheduler    = "bin/tools/kube-scheduler"
	Kubectl           = "bin/tools/kubectl"
	raceBuild         = "bin/tools/daemongate-scheduler-race"
	etcd              = "bin/tools/etcd"
	apiServer         = "bin/tools/kube-apiserver"
	controllerManager = "bin/tools/kube-controller-manager"
)

// UnderTest returns the build of daemongate that a cluster runs: a make target, or an absolute path.
func UnderTest() string { return cmp.Or(os.Getenv("DAEMONGATE_UNDER_TEST"), Daemongate) }

// Root returns the repository's root.
var Root = sync.OnceValue(func() string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "test", "cluster")); err == nil {
			break
		}
	}
	return dir
})

var (
	buildMu sync.Mutex
	built   = map[string]bool{}
)

// Binary returns a program's path. Under make it is built already; under a
// plain `go test` it is built here, so that no test runs a stale one.
func Binary(ctx context.Context, target string) (string, error) {
	if filepath.IsAbs(target) {
		return target, nil
	}
	buildMu.Lock()
	defer buildMu.Unlock()
	if !built[target] && os.Getenv("DAEMONGATE_BUILT") == "" {
		if out, err := exec.CommandContext(ctx, "make", "-C", Root(), target).CombinedOutput(); err != nil {
			return "", fmt.Errorf("make %s: %w\n%s", target, err, strings.TrimSpace(string(out)))
		}
		built[target] = true
	}
	return filepath.Join(Root(), target), nil
}
