package scheduler

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/cmd/kube-scheduler/app/options"

	"github.com/daemongate/daemongate/internal/config/configfile"
	"github.com/daemongate/daemongate/internal/install/accepted"
	"github.com/daemongate/daemongate/internal/scheduler/follow"
	"github.com/daemongate/daemongate/internal/scheduler/leadership"
)

const checkFlag = "check-config"

func loadConfig(ctx context.Context, flags *pflag.FlagSet, opts *options.Options) (*accepted.Choice, error) {
	choice := &accepted.Choice{}
	var err error
	switch {
	case opts.ConfigFile == "":
		choice.File, err = defaultConfig(flags, opts.Deprecated)
	case opts.WriteConfigTo != "" || (flags.Changed("leader-elect") && !opts.LeaderElection.LeaderElect):
		// Only a leader records the last accepted configuration, so there is none to fall back on here.
		choice.File, err = configfile.Read(opts.ConfigFile)
	default:
		choice, err = candidateOf(opts).Choose(ctx)
	}
	if err != nil {
		return nil, err
	}
	// kube-scheduler ignores --kubeconfig when it has a configuration file, and would then find no cluster.
	connection := &choice.Scheduler.ClientConnection
	connection.Kubeconfig = cmp.Or(connection.Kubeconfig, opts.Deprecated.Kubeconfig)
	return choice, nil
}

func candidateOf(opts *options.Options) *accepted.Candidate {
	return &accepted.Candidate{Path: opts.ConfigFile, Master: opts.Master, Kubeconfig: opts.Deprecated.Kubeconfig, Builds: buildsScheduler}
}

// buildsScheduler checks that a scheduler can be built from the configuration, which finds faults such as an unknown plugin.
// A process can build only one scheduler, so it runs this program again.
func buildsScheduler(ctx context.Context) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, follow.ServerPatience)
	defer cancel()
	args := append(slices.Clone(os.Args[1:]), "--"+checkFlag+"=false", "--write-config-to="+os.DevNull, "--secure-port=0")
	output, err := exec.CommandContext(ctx, self, args...).CombinedOutput()
	if _, fault, found := strings.Cut("\n"+string(output), "\n"+errorPrefix); err != nil && found {
		return errors.New(strings.TrimSpace(fault))
	}
	return err
}

// reportRejection serves daemongate_configuration_rejected on the leader and on any replica that has refused its file, and publishes why.
func reportRejection(ctx context.Context, choice *accepted.Choice, lease *leadership.Lease) {
	rejected := metrics.NewGauge(&metrics.GaugeOpts{
		Name: "daemongate_configuration_rejected",
		Help: "1 on a replica that has refused its configuration file, and runs with the last one that was accepted.",
	})
	if choice.Rejected == nil && lease.Wait(ctx) != nil {
		return
	}
	legacyregistry.MustRegister(rejected)
	if choice.Rejected != nil {
		rejected.Set(1)
		if err := choice.PublishRejection(ctx); err != nil {
			klog.ErrorS(err, "Could not publish why the configuration is rejected")
		}
	}
}

func defaultConfig(flags *pflag.FlagSet, given *options.DeprecatedOptions) (*configfile.File, error) {
	file, err := configfile.Default()
	if err != nil {
		return nil, err
	}
	// kube-scheduler applies these flags only if it has no configuration file, and we always pass it one.
	c := &file.Scheduler
	c.ClientConnection.ContentType = given.ContentType
	c.EnableProfiling, c.EnableContentionProfiling = &given.EnableProfiling, &given.EnableContentionProfiling
	if flags.Changed("kube-api-qps") {
		c.ClientConnection.QPS = given.QPS
	}
	if flags.Changed("kube-api-burst") {
		c.ClientConnection.Burst = given.Burst
	}
	return file, nil
}

// pipeOf returns a file from which the configuration can be read once.
// kube-scheduler takes it from a path only, and the file system may be read-only.
func pipeOf(file *configfile.File) (*os.File, error) {
	data, err := json.Marshal(file.Scheduler)
	if err != nil {
		return nil, err
	}
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	go func() {
		_, err := writer.Write(data)
		if err := cmp.Or(err, writer.Close()); err != nil {
			klog.ErrorS(err, "Could not hand over the configuration")
		}
	}()
	return reader, nil
}
