package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

// These are the times of a live scale-up: between two nodes' joining, and from a node's joining until it and its agent are Ready.
const joinInterval, nodeStartup, agentStartup = 150 * time.Millisecond, 3 * time.Second, 12 * time.Second

// live measures a scale-up in the order that an autoscaler makes: first the pods, and then the nodes.
func (s scenario) live(goal float64) func(context.Context) error {
	return func(ctx context.Context) error {
		s.fullNodes = *liveNodes
		gated, taint := s.ours(), s.idealTaint()
		for range *runs {
			for _, c := range []*contender{gated, taint} {
				if err := c.runLive(ctx); err != nil {
					return fmt.Errorf("%s: %w", c.name, err)
				}
			}
		}
		heading(fmt.Sprintf("Live scale-up of %s: 4,000 of them beside %d full nodes, and then 200 nodes join", s.title, s.fullNodes))
		for _, c := range []*contender{gated, taint} {
			row("time until all are marked unschedulable, s: "+c.name, c.marked)
			row("p99 from agent Ready to pod bound, s: "+c.name, c.p99)
			row("the scheduler's CPU, s: "+c.name, c.cpu)
			row("its resident memory at the end, MiB: "+c.name, c.memory)
		}
		row("writes to pods for each one bound, once nodes join", gated.podWrites)
		atLeast("ideal taint's p99 / ours", taint.p99.over(gated.p99), goal)
		atMost("our CPU / the stock scheduler's", gated.cpu.over(taint.cpu), 0.5)
		atMost("our time to mark all pods / the stock scheduler's", gated.marked.over(taint.marked), 0.7)
		plot(gated, taint)
		return nil
	}
}

func (c *contender) runLive(ctx context.Context) error {
	progress("live, " + c.title + ": " + c.name)
	return withRig(ctx, func(add func(...runtime.Object)) { c.addOldNodes(add); c.addPods(add, c.scheduler) }, func(ctx context.Context, r *rig) error {
		if err := errors.Join(r.observe(ctx), r.start(ctx, c.scheduler, "")); err != nil {
			return err
		}
		start := time.Now()
		atStart, err := r.scheduler.Metrics(ctx)
		if err != nil {
			return err
		}
		c.profile(ctx, r, "marking", 8)
		if err := r.allMarked(ctx, c.pods()); err != nil {
			return err
		}
		c.marked = append(c.marked, time.Since(start).Seconds())
		before, err := r.Writes(cluster.DaemongateUser)
		if err != nil {
			return err
		}
		c.profile(ctx, r, "live", 40)
		if err := errors.Join(c.joinAll(ctx, r), r.allBound(ctx)); err != nil {
			return err
		}
		atEnd, err := r.scheduler.Metrics(ctx)
		c.cpu, c.memory = append(c.cpu, atEnd[cpuSeconds]-atStart[cpuSeconds]), append(c.memory, atEnd[resident]/mib)
		return errors.Join(err, c.record(ctx, r, len(before)))
	})
}

func (r *rig) allMarked(ctx context.Context, pods int) error {
	return wait.PollUntilContextTimeout(ctx, 250*time.Millisecond, 10*time.Minute, false, func(ctx context.Context) (bool, error) {
		metrics, err := r.scheduler.Metrics(ctx)
		return metrics[`scheduler_pending_pods{queue="unschedulable"}`] >= float64(pods), err
	})
}

func (c *contender) joinAll(ctx context.Context, r *rig) error {
	group, ctx := errgroup.WithContext(ctx)
	start := time.Now()
	for i := range c.newNodes {
		group.Go(func() error { return c.join(ctx, r, i, start.Add(time.Duration(i)*joinInterval)) })
	}
	return group.Wait()
}

// join does what a kubelet, the DaemonSet controller and the node controller would.
func (c *contender) join(ctx context.Context, r *rig, i int, at time.Time) error {
	nodes, sets := r.Client.CoreV1().Nodes(), c.daemonSets()
	if err := sleep(ctx, at); err != nil {
		return err
	}
	node, err := nodes.Create(ctx, c.newNode(i, c.tainted).NotReady().Taint(corev1.TaintNodeNotReady, corev1.TaintEffectNoSchedule).Node, metav1.CreateOptions{})
	var agents []*corev1.Pod
	for _, ds := range sets {
		if err != nil {
			return err
		}
		var pod *corev1.Pod
		pod, err = r.Client.CoreV1().Pods(ds.Namespace).Create(ctx, build.DaemonPod(ds, node.Name).Pod, metav1.CreateOptions{})
		agents = append(agents, pod)
	}
	if err := errors.Join(err, sleep(ctx, at.Add(nodeStartup))); err != nil {
		return err
	}

	node.Status.Conditions = build.Node(node.Name).Status.Conditions
	if node, err = nodes.UpdateStatus(ctx, node, metav1.UpdateOptions{}); err != nil {
		return err
	}
	node.Spec.Taints = c.newNode(i, c.tainted).Spec.Taints
	_, err = nodes.Update(ctx, node, metav1.UpdateOptions{})
	for _, disk := range agents[1:] {
		_, createErr := r.Client.StorageV1().CSINodes().Create(ctx, build.LimitedCSINode(node.Name, ebsDriver, 25), metav1.CreateOptions{})
		err = errors.Join(err, createErr, r.setState(ctx, disk, build.Ready))
	}
	if err := errors.Join(err, sleep(ctx, at.Add(agentStartup))); err != nil {
		return err
	}
	return c.openNode(ctx, r, agents[0])
}
