package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
	"github.com/daemongate/daemongate/test/observer"
)

const (
	nodesEach = 2
	driver    = "disk.example.com"
	args      = `
agents:
  - name: cni
    daemonSets: [{namespace: kube-system, name: cni}]
  - name: csi
    daemonSets: [{namespace: kube-system, name: csi}]
    csiDriver: ` + driver
)

// side is one scheduler with its own nodes and pods.
type side struct {
	title, prefix, scheduler, user string

	bindings   []observer.Binding
	nodeWrites int
}

func (s *side) node(i int) string { return fmt.Sprintf("%s-node-%d", s.prefix, i+1) }

type result struct {
	stock, gated side
	events       []observer.Event
}

func (r *result) sides() []*side { return []*side{&r.stock, &r.gated} }

func (r *result) verdict() error {
	switch {
	case len(observer.Early(r.gated.bindings)) > 0:
		return errors.New("daemongate bound a pod early")
	case r.gated.nodeWrites > 0:
		return errors.New("daemongate wrote to a node")
	case len(observer.Early(r.stock.bindings)) == 0:
		return errors.New("the stock scheduler bound no pod early, so this run shows nothing")
	}
	return nil
}

func agent(name, readyAfter string) build.PodBuilder {
	return build.Agent("kube-system/"+name).Annotate(build.ReadyAfterAnnotation, readyAfter)
}

func run(ctx context.Context, progress func(string)) (_ *result, err error) {
	progress("starting etcd, kube-apiserver, the DaemonSet controller and the stock scheduler")
	c, err := cluster.Start(ctx, cluster.Options{})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, c.Stop()) }()
	watch, err := observer.Start(ctx, c.Etcd)
	if err != nil {
		return nil, err
	}

	progress("starting daemongate, with no right to write to nodes")
	cni, csi := agent("cni", "4s").DaemonSet(), agent("csi", "8s").Annotate(build.DriverAnnotation, driver).DaemonSet()
	if err := c.Create(ctx, cni, csi); err != nil {
		return nil, err
	}
	if _, err := c.StartDaemongate(ctx, cluster.SchedulerOptions{Config: cluster.ConfigWithArgs(args)}); err != nil {
		return nil, err
	}
	r := &result{
		stock: side{title: "stock scheduler", prefix: "stock", scheduler: corev1.DefaultSchedulerName, user: cluster.StockUser},
		gated: side{title: "daemongate", prefix: "gated", scheduler: "daemongate", user: cluster.DaemongateUser},
	}

	progress("creating the same pods for each; they have no node to go to")
	if err := r.createPods(ctx, c, cni, csi); err != nil {
		return nil, err
	}
	progress("nodes join; on each the CNI takes about 4s to turn Ready, and the CSI driver 8s")
	if err := r.joinNodes(ctx, c); err != nil {
		return nil, err
	}
	// Each node joins, and has two agents turn Ready.
	if err := until(ctx, func(context.Context) (bool, error) {
		return len(watch.Events()) >= 2*nodesEach*3 && watch.Pending() == 0, nil
	}); err != nil {
		return nil, fmt.Errorf("waiting for every pod to be bound: %w", err)
	}
	return r, r.collect(ctx, c, watch)
}

func (r *result) createPods(ctx context.Context, c *cluster.Cluster, cni, csi *appsv1.DaemonSet) error {
	for _, s := range r.sides() {
		for i := range nodesEach {
			pod := func(kind string) build.PodBuilder {
				return build.Pod(s.node(i)+"-"+kind).Scheduler(s.scheduler).Select(corev1.LabelHostname, s.node(i))
			}
			if err := c.Create(ctx, pod("web").Needs(cni), pod("db").InlineCSI(driver).Needs(cni, csi)); err != nil {
				return err
			}
		}
	}
	return until(ctx, func(ctx context.Context) (bool, error) {
		pods, err := c.Client.CoreV1().Pods(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{})
		return err == nil && !slices.ContainsFunc(pods.Items, func(p corev1.Pod) bool { return len(p.Status.Conditions) == 0 }), err
	})
}

func (r *result) joinNodes(ctx context.Context, c *cluster.Cluster) error {
	for i := range nodesEach {
		if err := c.Create(ctx, build.Node(r.stock.node(i)), build.Node(r.gated.node(i))); err != nil {
			return err
		}
		time.Sleep(time.Second)
	}
	return nil
}

func (r *result) collect(ctx context.Context, c *cluster.Cluster, watch *observer.Observer) error {
	if err := watch.Sync(ctx); err != nil {
		return err
	}
	r.events = watch.Events()
	for _, s := range r.sides() {
		// The stock scheduler places the agents' own pods too.
		s.bindings = slices.DeleteFunc(watch.Bindings(s.scheduler), func(b observer.Binding) bool { return !b.Early() && b.Opened.IsZero() })
		writes, err := c.Writes(s.user)
		if err != nil {
			return err
		}
		s.nodeWrites = cluster.CountWrites(writes)["nodes"]
	}
	return nil
}

func until(ctx context.Context, done wait.ConditionWithContextFunc) error {
	return wait.PollUntilContextCancel(ctx, 50*time.Millisecond, true, done)
}
