// Command autoscaler runs Cluster Autoscaler's (CA's) own simulation against an
// API server and a fake cloud, for the tests. It opens no port.
//
// CA's main loop, scale-down planner and actuator need a module that we cannot
// fetch. loop.go, scaledown.go and remove.go stand in for them, and call CA's
// other packages in the same order.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
)

func main() {
	var s settings
	flags := flag.NewFlagSet("autoscaler", flag.ExitOnError)
	s.addFlags(flags)
	klog.InitFlags(flags)
	_ = flags.Parse(os.Args[1:]) // It exits on an error.

	if err := run(s); err != nil {
		klog.Exit(err)
	}
	klog.Flush()
}

func run(s settings) error {
	if s.kubeconfig == "" {
		return errors.New("--kubeconfig is required")
	}
	if s.scanInterval <= 0 || s.provisionTime <= 0 {
		return errors.New("--scan-interval and --max-node-provision-time must be positive")
	}
	config, err := clientcmd.BuildConfigFromFlags("", s.kubeconfig)
	if err != nil {
		return fmt.Errorf("reading --kubeconfig: %w", err)
	}
	config.QPS = -1 // The default limit would slow a loop that runs many times a second.
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return fmt.Errorf("creating the client: %w", err)
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	a, err := newAutoscaler(ctx, s, client)
	if err != nil {
		return err
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := a.runOnce(ctx, time.Now()); err != nil {
			klog.ErrorS(err, "The loop ended early")
		}
	}, s.scanInterval)
	return nil
}
