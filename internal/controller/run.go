package controller

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/server/healthz"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/events"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/klog/v2"

	"github.com/daemongate/daemongate/internal/config/configfile"
	"github.com/daemongate/daemongate/internal/controller/brake"
	"github.com/daemongate/daemongate/internal/controller/feature"
	"github.com/daemongate/daemongate/internal/controller/placeholder"
	"github.com/daemongate/daemongate/internal/controller/repair"
	"github.com/daemongate/daemongate/internal/controller/replace"
	"github.com/daemongate/daemongate/internal/controller/view"
	"github.com/daemongate/daemongate/internal/version"
)

const requestTimeout = 10 * time.Second

func run(ctx context.Context, o options, file *configfile.File, connection *rest.Config) error {
	klog.InfoS("Starting", "version", version.String(), "brake", o.brake, "replaceStuckNodes", o.replace, "dryRun", o.dryRun, "placeholders", o.placeholders, "repair", o.repair)
	connection.QPS, connection.Burst, connection.ContentType = 50, 100, runtime.ContentTypeProtobuf
	cluster, err := view.New(connection, file)
	if err != nil {
		return err
	}
	connection.Timeout = requestTimeout
	client, err := kubernetes.NewForConfig(connection)
	if err != nil {
		return err
	}
	broadcaster := events.NewBroadcaster(&events.EventSinkImpl{Interface: client.EventsV1()})
	if err := broadcaster.StartRecordingToSinkWithContext(ctx); err != nil {
		return err
	}
	recorder := broadcaster.NewRecorder(scheme.Scheme, name)

	// 1. Every replica watches the cluster, follows reboots and publishes the brake's lists, so that a failover leaves no gap.
	checks := []healthz.HealthChecker{healthz.NamedCheck("watches", func(r *http.Request) error { return cluster.Check(r.Context()) })}
	reboots, err := repair.WatchReboots(cluster)
	if err != nil {
		return err
	}
	everyReplica := []func(context.Context){reboots.Run}
	leaderOnly := []feature.Feature{repair.New(cluster, reboots, client, file.LeaderElection(), o.repair)}
	if o.brake {
		b := brake.New(client, cluster, types.NamespacedName{Namespace: o.namespace, Name: o.pod})
		checks = append(checks, healthz.NamedCheck("brake", func(*http.Request) error { return b.Check() }))
		everyReplica, leaderOnly = append(everyReplica, b.Run), append(leaderOnly, b.Feature())
	}
	// 2. Only the leader deletes anything, or writes events.
	if o.placeholders {
		leaderOnly = append(leaderOnly, placeholder.New(ctx, cluster, client, o.namespace))
	}
	if o.replace {
		claims, err := dynamic.NewForConfig(connection)
		if err != nil {
			return err
		}
		leaderOnly = append(leaderOnly, replace.New(cluster, client, claims, types.NamespacedName{Namespace: o.namespace, Name: name}, o.dryRun))
	}

	if err := serve(ctx, o.address, checks); err != nil {
		return err
	}
	if synced := cluster.Start(ctx); !synced {
		return nil
	}
	for _, work := range everyReplica {
		go work(ctx)
	}
	return lead(ctx, o, file, connection, func(ctx context.Context) {
		for _, f := range leaderOnly {
			go f.Run(ctx, cluster.Check, recorder)
		}
	})
}

func serve(ctx context.Context, address string, readiness []healthz.HealthChecker) error {
	mux := http.NewServeMux()
	healthz.InstallLivezHandler(mux)
	healthz.InstallReadyzHandler(mux, readiness...)
	mux.Handle("/metrics", legacyregistry.Handler())
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	server := &http.Server{Handler: mux, ReadHeaderTimeout: requestTimeout}
	go func() { klog.ErrorS(server.Serve(listener), "Stopped serving probes and metrics") }()
	return nil
}

// lead runs the work while this replica holds the Lease. It uses the scheduler's leader election timings.
func lead(ctx context.Context, o options, file *configfile.File, connection *rest.Config, work func(context.Context)) error {
	timing := file.LeaderElection()
	// A client of its own, so that a burst of events cannot delay a renewal.
	lock, err := resourcelock.NewFromKubeconfig(resourcelock.LeasesResourceLock, o.namespace, name,
		resourcelock.ResourceLockConfig{Identity: o.pod}, connection, timing.RenewDeadline.Duration)
	if err != nil {
		return err
	}
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Name: name, Lock: lock, ReleaseOnCancel: true,
		LeaseDuration: timing.LeaseDuration.Duration, RenewDeadline: timing.RenewDeadline.Duration, RetryPeriod: timing.RetryPeriod.Duration,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: work,
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return err
	}
	elector.Run(ctx)
	if ctx.Err() == nil {
		return errors.New("lost the Lease " + o.namespace + "/" + name)
	}
	return nil
}
