package command

import (
	"cmp"
	"encoding/json"
	"os"

	"github.com/spf13/pflag"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/cmd/kube-scheduler/app/options"

	"github.com/daemongate/daemongate/pkg/configfile"
)

func loadConfig(path string, flags *pflag.FlagSet, given *options.DeprecatedOptions) (*configfile.File, error) {
	if path != "" {
		file, err := configfile.Read(path)
		if err != nil {
			return nil, err
		}
		// kube-scheduler would ignore the flag, and then find no cluster.
		connection := &file.Scheduler.ClientConnection
		connection.Kubeconfig = cmp.Or(connection.Kubeconfig, given.Kubeconfig)
		return file, nil
	}

	file, err := configfile.Default()
	if err != nil {
		return nil, err
	}
	// kube-scheduler applies these only without a file, and it will be given one.
	c := &file.Scheduler
	c.ClientConnection.Kubeconfig, c.ClientConnection.ContentType = given.Kubeconfig, given.ContentType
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
