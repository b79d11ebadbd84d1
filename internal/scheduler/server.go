package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/util/wait"
	apiversion "k8s.io/apimachinery/pkg/version"
	"k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
)

const (
	emulationFlag  = "emulated-version"
	serverPatience = time.Minute
)

var oldestServer = version.MajorMinor(1, 34)

// matchServer has the scheduler emulate an older API server. It would otherwise
// wait for ever on informers for APIs that are not there.
func matchServer(ctx context.Context, flags *pflag.FlagSet, master, kubeconfig string) error {
	info, err := serverVersion(ctx, master, kubeconfig)
	if err != nil {
		return err
	}
	binary := compatibility.DefaultBuildEffectiveVersion().BinaryVersion()
	if isTooNew(info, binary) {
		klog.InfoS("Warning: the API server is more than one minor version ahead, so pods may have constraints that this scheduler ignores. Upgrade daemongate",
			"server", info.GitVersion, "builtFor", binary.String())
	}
	emulate, err := emulationFor(info, binary)
	if err != nil || emulate == "" || flags.Changed(emulationFlag) {
		return err
	}
	return flags.Set(emulationFlag, emulate)
}

// isTooNew follows Kubernetes' skew policy for kube-scheduler.
func isTooNew(info *apiversion.Info, binary *version.Version) bool {
	server, err := servedVersion(info)
	return err == nil && server.GreaterThan(version.MajorMinor(binary.Major(), binary.Minor()+1))
}

func servedVersion(info *apiversion.Info) (*version.Version, error) {
	reported := info.GitVersion
	if info.EmulationMajor != "" && info.EmulationMinor != "" {
		// A server that emulates serves the APIs of that version.
		reported = info.EmulationMajor + "." + info.EmulationMinor
	}
	server, err := version.ParseGeneric(reported)
	if err != nil {
		return nil, fmt.Errorf("cannot read the API server's version %q: %w", reported, err)
	}
	return version.MajorMinor(server.Major(), server.Minor()), nil
}

// emulationFor returns "" where the binary's own version will do.
func emulationFor(info *apiversion.Info, binary *version.Version) (string, error) {
	server, err := servedVersion(info)
	if err != nil {
		return "", err
	}
	switch {
	case server.LessThan(oldestServer):
		return "", fmt.Errorf("the API server is Kubernetes %s, but daemongate needs %s or later: upgrade the cluster first", server, oldestServer)
	case server.LessThan(version.MajorMinor(binary.Major(), binary.Minor())):
		return server.String(), nil
	}
	return "", nil
}

func serverVersion(ctx context.Context, master, kubeconfig string) (*apiversion.Info, error) {
	config, err := clientcmd.BuildConfigFromFlags(master, kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("no cluster to connect to: outside one, give --kubeconfig: %w", err)
	}
	config.Timeout = 10 * time.Second
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, err
	}
	var info *apiversion.Info
	var last error
	if err := wait.PollUntilContextTimeout(ctx, 2*time.Second, serverPatience, true, func(context.Context) (bool, error) {
		info, last = client.ServerVersion()
		if last != nil {
			klog.InfoS("Waiting for the API server", "server", config.Host, "err", last)
		}
		return last == nil, nil
	}); err != nil {
		return nil, fmt.Errorf("cannot reach the API server at %s: %w", config.Host, cmp.Or(last, err))
	}
	return info, nil
}
