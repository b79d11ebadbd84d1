// Command sandbox runs an embedded cluster with daemongate until it is interrupted.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/daemongate/daemongate/test/cluster"
)

const instructions = `
The sandbox is running. Its nodes are simulated; all else is real. In another terminal:

  cd %s
  export KUBECONFIG=$PWD/.sandbox/kubeconfig PATH=$PWD/bin:$PWD/bin/tools:$PATH

  kubectl apply -f manifests/examples/sandbox/workloads.yaml     # pods, but no node yet
  kubectl apply -f manifests/examples/sandbox/node.yaml          # a node joins
  kubectl get pods -o wide --watch                               # stock-web goes at once, gated-* when their agents are ready
  kubectl daemongate audit                                       # who started too early?
  kubectl daemongate report                                      # how do nodes start here?
  kubectl daemongate status node-1                               # how the node came up

  kubectl apply -f manifests/examples/sandbox/broken-node.yaml   # a node whose CNI crashes
  kubectl daemongate explain report
  kubectl daemongate status

The logs are in .sandbox/. Ctrl-C removes everything.
`

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := sandbox(ctx)
	stop()
	if err != nil && !errors.Is(err, context.Canceled) {
		fmt.Fprintln(os.Stderr, "sandbox:", err)
		os.Exit(1)
	}
}

func sandbox(ctx context.Context) (err error) {
	link := filepath.Join(cluster.Root(), ".sandbox")
	fmt.Println("Starting a cluster on loopback...")
	c, err := cluster.Start(ctx, cluster.Options{Controllers: []string{
		"deployment-controller", "replicaset-controller", "statefulset-controller", "job-controller",
		"garbage-collector-controller", "pod-garbage-collector-controller", "namespace-controller",
	}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Stop()) }()
	if err := install(ctx, c); err != nil {
		return err
	}

	// A link that a killed sandbox left behind gives way.
	_ = os.Remove(link)
	if err := errors.Join(os.Symlink(c.Kubeconfig, filepath.Join(c.Dir, "kubeconfig")), os.Symlink(c.Dir, link)); err != nil {
		return err
	}
	fmt.Printf(instructions, cluster.Root())
	<-ctx.Done()
	return os.Remove(link)
}

// install applies the shipped manifests, and runs the scheduler that their Deployment would.
func install(ctx context.Context, c *cluster.Cluster) error {
	objects, err := cluster.ReadManifests("manifests/install.yaml")
	if err != nil {
		return err
	}
	options := cluster.SchedulerOptions{LeaderElect: true}
	for _, object := range objects {
		if object.GetKind() == "Deployment" {
			continue
		}
		if object.GetKind() == "ConfigMap" && object.GetName() == "daemongate" {
			options.Config, _, _ = unstructured.NestedString(object.Object, "data", "config.yaml")
		}
		if err := c.Create(ctx, object); err != nil {
			return err
		}
	}
	if err := c.Apply(ctx, "manifests/examples/sandbox/agents.yaml"); err != nil {
		return err
	}
	_, err = c.StartDaemongate(ctx, options)
	return err
}
