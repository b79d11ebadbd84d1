// Package scheduler is kube-scheduler's command line with the plugin built in, and
// with the defaults that it needs to run beside the cluster's own scheduler.
package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/server"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/kubernetes"
	"k8s.io/component-base/cli"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/component-base/cli/globalflag"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register" // For --logging-format=json.
	_ "k8s.io/component-base/metrics/prometheus/clientgo"
	_ "k8s.io/component-base/metrics/prometheus/version"
	"k8s.io/component-base/term"
	"k8s.io/component-base/version/verflag"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/cmd/kube-scheduler/app"
	"k8s.io/kubernetes/cmd/kube-scheduler/app/options"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/utils/clock"

	"github.com/daemongate/daemongate/internal/config/configfile"
	"github.com/daemongate/daemongate/internal/install/accepted"
	"github.com/daemongate/daemongate/internal/install/leaderview"
	"github.com/daemongate/daemongate/internal/install/overrides"
	"github.com/daemongate/daemongate/internal/scheduler/follow"
	"github.com/daemongate/daemongate/internal/scheduler/leadership"
	"github.com/daemongate/daemongate/internal/scheduler/metrics"
	"github.com/daemongate/daemongate/internal/scheduler/plugin"
	"github.com/daemongate/daemongate/internal/scheduler/report"
	"github.com/daemongate/daemongate/internal/version"
)

const description = `kube-scheduler with the AgentReadiness plugin: it binds a pod only to a node on
which the DaemonSet agents that the pod needs are ready.

With no --config it serves pods with schedulerName "daemongate", detects the
known agents, and elects its leader under the Lease kube-system/daemongate.`

const errorPrefix = "Error: "

// Main runs the scheduler, with further plugins if any are given, and returns its exit code.
func Main(name string, plugins ...app.Option) int {
	// An error is printed as it is: klog would put its lines and quotes into one escaped string.
	if err := cli.RunNoErrOutput(newCommand(name, plugins)); err != nil {
		fmt.Fprintln(os.Stderr, errorPrefix+err.Error())
		return 1
	}
	return 0
}

func newCommand(name string, plugins []app.Option) *cobra.Command {
	opts := options.NewOptions()
	cmd := &cobra.Command{
		Use:          name,
		Long:         description,
		Args:         cobra.NoArgs,
		SilenceUsage: true,
		RunE:         func(cmd *cobra.Command, _ []string) error { return run(cmd, opts, plugins) },
	}
	global := opts.Flags.FlagSet("global")
	verflag.AddFlags(global)
	global.Bool(checkFlag, false, "Check that the file in --config could take the place of the running configuration, and exit.")
	globalflag.AddGlobalFlags(global, name, logs.SkipLoggingConfigurationFlags())
	for _, set := range opts.Flags.FlagSets {
		cmd.Flags().AddFlagSet(set)
	}
	columns, _, _ := term.TerminalSize(cmd.OutOrStdout())
	cliflag.SetUsageAndHelpFunc(cmd, *opts.Flags, columns)
	return cmd
}

func run(cmd *cobra.Command, opts *options.Options, plugins []app.Option) error {
	if cmd.Flag("version").Value.String() == string(verflag.VersionTrue) {
		_, err := fmt.Fprintln(cmd.OutOrStdout(), version.String())
		return err
	}
	verflag.PrintAndExitIfRequested()

	ctx := server.SetupSignalContext()
	if cmd.Flag(checkFlag).Value.String() == "true" {
		return candidateOf(opts).Check(ctx)
	}
	if err := startLogging(opts.Logs, cmd.Flag("feature-gates").Value.String()); err != nil {
		return err
	}
	config, err := loadConfig(ctx, cmd.Flags(), opts)
	if err != nil {
		return err
	}
	cluster, err := setFeatures(ctx, cmd.Flags(), opts, config)
	if err != nil {
		return err
	}
	gates := utilfeature.DefaultMutableFeatureGate
	klog.InfoS("Starting", "version", version.String(), "emulating", gates.EmulationVersion().String())
	if len(config.Profiles) == 0 {
		klog.InfoS("Warning: no profile enables the plugin, so no pod is gated", "plugin", plugin.Name)
	}
	cliflag.PrintFlags(cmd.Flags())

	pipe, err := pipeOf(config.File)
	if err != nil {
		return err
	}
	defer pipe.Close()
	opts.ConfigFile = fmt.Sprintf("/dev/fd/%d", pipe.Fd())
	return schedule(ctx, opts, plugins, config, cluster)
}

// setFeatures sets the emulated version and the feature gates. The Cluster is nil where the configuration is only written out.
func setFeatures(ctx context.Context, flags *pflag.FlagSet, opts *options.Options, config *accepted.Choice) (cluster *follow.Cluster, err error) {
	if opts.WriteConfigTo == "" {
		if cluster, err = follow.Connect(ctx, flags, opts.Master, config.Scheduler.ClientConnection.Kubeconfig); err != nil {
			return nil, err
		}
		cluster.NoteStart(ctx, config.Lease())
	}
	// The gate stamps a held pod with a nominatedNodeName, and Karpenter then
	// deletes its node as empty. --feature-gates is applied after this.
	gates := utilfeature.DefaultMutableFeatureGate
	if err := gates.SetFromMap(map[string]bool{string(features.NominatedNodeNameForExpectation): false}); err != nil {
		return nil, err
	}
	if err := opts.ComponentGlobalsRegistry.Set(); err != nil || cluster == nil {
		return nil, err
	}
	return cluster, cluster.SetGates(ctx, gates)
}

// startLogging applies the logging flags. It must come before any request, whose goroutines read klog's settings.
// It uses a copy of the feature gates: the real ones depend on the API server's version, and are not set yet.
func startLogging(config *logsapi.LoggingConfiguration, gatesFlag string) error {
	gates := utilfeature.DefaultMutableFeatureGate.DeepCopy()
	if err := gates.SetFromMap(map[string]bool{
		string(logsapi.LoggingAlphaOptions): true,
		string(logsapi.ContextualLogging):   !strings.Contains(gatesFlag, string(logsapi.ContextualLogging)+"=false"),
	}); err != nil {
		return err
	}
	return logsapi.ValidateAndApply(config, gates)
}

func schedule(ctx context.Context, opts *options.Options, plugins []app.Option, config *accepted.Choice, cluster *follow.Cluster) error {
	ctx, restart := context.WithCancel(ctx)
	defer restart()
	lease := leadership.NewLease(clock.RealClock{})
	host := plugin.Host{Lease: lease, Guards: plugin.NewGuards(), Publisher: report.NewPublisher(), Overrides: &overrides.Watcher{Agents: config.AgentNames()}}
	monitor := host.Watches
	completed, sched, err := app.Setup(ctx, opts, append(plugins, app.WithPlugin(plugin.Name, host.New))...)
	if err != nil {
		return err
	}
	if err := plugin.Attach(ctx, sched); err != nil {
		return err
	}
	// The plugin has installed the guards already, unless no profile enables it.
	host.Install(completed.Client)
	self := follow.Replica{Leads: lease.IsHeld, Serves: func(ctx context.Context) error {
		return cmp.Or(checkReady(ctx, lease, monitor), sched.WaitForHandlersSync(ctx))
	}}
	if election := completed.LeaderElection; election != nil {
		election.Lock = lease.Observe(election.Lock, election.RenewDeadline)
		// The election's name labels leader_election_master_status, which must not be mistaken for the stock scheduler's.
		named := completed.ComponentConfig.LeaderElection
		election.Name, self.Lease = named.ResourceName, types.NamespacedName{Namespace: named.ResourceNamespace, Name: named.ResourceName}
		if config.IsOnlyScheduler() {
			election.Name = configfile.DefaultLease
		}
		go host.Publisher.Run(ctx, report.ViewTarget{
			ConfigMaps: completed.Client.CoreV1().ConfigMaps(named.ResourceNamespace), Name: leaderview.Name(named.ResourceName), Leader: election.Lock.Identity(),
			Once: config.RecordData(election.Lock.Identity()), Support: follow.Support(utilfeature.DefaultMutableFeatureGate),
		}, lease, monitor)
	} else {
		lease.HoldAlways()
	}
	completed.Authorization.Authorizer = withReadiness(completed.Authorization.Authorizer, lease, monitor)
	// A second watch of pods on the scheduler's client would hide from the monitor that the first is down.
	unmonitored, err := kubernetes.NewForConfig(completed.KubeConfig)
	if err != nil {
		return err
	}
	go func() {
		if cluster.AwaitChange(ctx, self) {
			klog.InfoS("The cluster's version or features have changed. Exiting, so as to be started again with them")
			restart()
		}
	}()
	if err := host.Overrides.Start(ctx, unmonitored, config.Lease().Namespace); err != nil {
		return err
	}
	go reportRejection(ctx, config, lease)
	go func() {
		if lease.Wait(ctx) == nil {
			go report.Overrides(ctx, host.Overrides, completed.EventBroadcaster.NewRecorder(configfile.DefaultLease))
			metrics.CountKubeletRejections(ctx, unmonitored)
		}
	}()
	utilfeature.DefaultMutableFeatureGate.AddMetrics()
	opts.ComponentGlobalsRegistry.AddMetrics()
	if err := app.Run(ctx, completed, sched); ctx.Err() == nil {
		return err
	}
	return nil
}
