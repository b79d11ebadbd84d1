// Package follow makes the scheduler go by the cluster's version and feature gates, and not by its own.
// Both are fixed once it has started, so it follows a change by restarting, one replica at a time.
package follow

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
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/component-base/featuregate"
	"k8s.io/klog/v2"

	"github.com/daemongate/daemongate/internal/install/leaderview"
)

const (
	emulationFlag  = "emulated-version"
	requestTimeout = 10 * time.Second
	// ServerPatience is how long the scheduler waits for the API server at start-up.
	ServerPatience = time.Minute
)

// Cluster is the API server as the scheduler found it when it started.
type Cluster struct {
	client kubernetes.Interface
	// emulation is what the server's version calls for, or "" for the binary's own.
	emulation string
	// defaults are the gates before any of the cluster's were turned on. followed names the ones that were then turned on.
	defaults featuregate.MutableVersionedFeatureGate
	followed []string
	// version is the server's.
	version *apiversion.Info
}

// Connect waits for the API server. If that is an older version, it sets --emulated-version to match, unless the user has set it.
// The scheduler would otherwise wait for ever on informers for APIs that are not there.
func Connect(ctx context.Context, flags *pflag.FlagSet, master, kubeconfig string) (*Cluster, error) {
	config, err := clientcmd.BuildConfigFromFlags(master, kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("no cluster to connect to: outside one, give --kubeconfig: %w", err)
	}
	config.Timeout, config.WarningHandler = requestTimeout, rest.NoWarnings{}
	c := &Cluster{}
	if c.client, err = kubernetes.NewForConfig(config); err != nil {
		return nil, err
	}
	var last error
	if err := wait.PollUntilContextTimeout(ctx, 2*time.Second, ServerPatience, true, func(context.Context) (bool, error) {
		if c.version, last = c.client.Discovery().ServerVersion(); last != nil {
			klog.InfoS("Waiting for the API server", "server", config.Host, "err", last)
		}
		return last == nil, nil
	}); err != nil {
		return nil, fmt.Errorf("cannot reach the API server at %s: %w", config.Host, cmp.Or(last, err))
	}
	if isTooNew(c.version, binaryVersion()) {
		klog.InfoS("Warning: the API server is more than one minor version ahead, so pods may have constraints that this scheduler ignores. Upgrade daemongate",
			"server", c.version.GitVersion, "builtFor", binaryVersion().String())
	}
	if c.emulation, err = emulationFor(c.version, binaryVersion()); err == nil && c.emulation != "" && !flags.Changed(emulationFlag) {
		err = flags.Set(emulationFlag, c.emulation)
	}
	return c, err
}

func binaryVersion() *version.Version {
	return compatibility.DefaultBuildEffectiveVersion().BinaryVersion()
}

// SetGates turns on the features that the cluster has, unless the user's flag names them. Call it once the flags are applied.
func (c *Cluster) SetGates(ctx context.Context, gates featuregate.MutableVersionedFeatureGate) error {
	c.defaults = gates.DeepCopy()
	// Retry on errors: starting without a feature could bind only a part of a gang.
	var last error
	if err := wait.PollUntilContextTimeout(ctx, 2*time.Second, ServerPatience, true, func(ctx context.Context) (bool, error) {
		c.followed, last = c.gatesToFollow(ctx, c.version)
		return last == nil, nil
	}); err != nil {
		return fmt.Errorf("cannot tell which features the cluster has: %w", cmp.Or(last, err))
	}
	for _, name := range c.followed {
		if err := gates.SetFromMap(map[string]bool{name: true}); err != nil {
			return err
		}
	}
	klog.InfoS("Following the cluster", "version", c.version.GitVersion, "featureGates", c.followed)
	return nil
}

// Support returns what the scheduler can serve, for kubectl daemongate.
func Support(gates featuregate.MutableVersionedFeatureGate) leaderview.Support {
	support := leaderview.Support{BuiltFor: fmt.Sprintf("%d.%d", binaryVersion().Major(), binaryVersion().Minor())}
	for _, gate := range podFeatures {
		if isOn(gates, gate.name) {
			support.FeatureGates = append(support.FeatureGates, gate.name)
		}
	}
	return support
}
