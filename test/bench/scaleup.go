package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
	"github.com/daemongate/daemongate/test/observer"
)

// contender is one way to get a scenario's pods onto the new nodes.
type contender struct {
	*scenario
	name, scheduler string
	// The ideal taint goes the instant that its agent is Ready. With no scheduler, the pods are bound at that instant.
	tainted bool

	p50, p99, idleAfter, podWrites, eventWrites, early series
	marked, cpu, memory, allBound                      series
}

const noScheduler = "none"

func (s *scenario) ours() *contender { return &contender{scenario: s, name: ours, scheduler: ours} }

func (s *scenario) idealTaint() *contender {
	return &contender{scenario: s, name: "ideal taint", scheduler: stock, tainted: true}
}

// plainScaleUps share their baseline: how long its pods have waited makes no difference to a taint.
type plainScaleUps struct{ taint *contender }

func (p *plainScaleUps) prompt(ctx context.Context) error {
	s := &plainPods
	p.taint = s.idealTaint()
	gated, floor := s.ours(), &contender{scenario: s, name: "bindings alone", scheduler: noScheduler}
	ungated := &contender{scenario: s, name: "stock", scheduler: stock}
	if err := compete(ctx, gated, p.taint, floor); err != nil {
		return err
	}
	if err := ungated.run(ctx); err != nil {
		return err
	}
	gated.report(p.taint, 50)
	row("p99 from agent Ready to pod bound, s: bindings alone", floor.p99)
	atMost("our p99 / that of the bindings alone", gated.p99.over(floor.p99), 2)
	row("early binds with no taint and no gate (one run)", ungated.early)
	plot(floor, gated, p.taint)
	return nil
}

func (p *plainScaleUps) slow(ctx context.Context) error {
	if p.taint == nil {
		return slowAgents.measure(ctx)
	}
	gated := slowAgents.ours()
	if err := compete(ctx, gated); err != nil {
		return err
	}
	gated.report(p.taint, 20)
	plot(gated, p.taint)
	return nil
}

func (s *scenario) measure(ctx context.Context) error {
	gated, taint := s.ours(), s.idealTaint()
	if err := compete(ctx, gated, taint); err != nil {
		return err
	}
	gated.report(taint, 20)
	plot(gated, taint)
	return nil
}

// race is for pods that wait for each other as much as for their own node.
func (s *scenario) race(ctx context.Context) error {
	gated, taint := s.ours(), s.idealTaint()
	if err := compete(ctx, gated, taint); err != nil {
		return err
	}
	heading(fmt.Sprintf("%d %s, and one of %d nodes opening every %s", s.pods(), s.title, s.newNodes, s.pace()))
	row("time until all are bound, s: daemongate", gated.allBound)
	row("time until all are bound, s: ideal taint", taint.allBound)
	atMost("our time / the ideal taint's", gated.allBound.over(taint.allBound), 1)
	return nil
}

func compete(ctx context.Context, contenders ...*contender) error {
	for range *runs {
		for _, c := range contenders {
			if err := c.run(ctx); err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
		}
	}
	return nil
}

func (c *contender) report(taint *contender, goal float64) {
	heading(fmt.Sprintf("Scale-up of %s: 4,000 of them, 1,000 full nodes, and one of 200 new nodes opening every %s", c.title, c.pace()))
	row("time until daemongate is idle, s", c.idleAfter)
	row("time until the stock scheduler is idle, s", taint.idleAfter)
	row("writes to pods for each one bound", c.podWrites)
	row("events for each one bound (the framework's)", c.eventWrites)
	row("early binds: ideal taint", taint.early)
	row("p99 from agent Ready to pod bound, s: daemongate", c.p99)
	row("p99 from agent Ready to pod bound, s: ideal taint", taint.p99)
	atLeast("ideal taint's p99 / ours", taint.p99.over(c.p99), goal)
}

func (s *scenario) pace() time.Duration { return cmp.Or(*interval, s.interval) }

func plot(contenders ...*contender) {
	fmt.Println("  agent Ready to pod bound, on a log scale from 1 ms to 100 s:")
	for _, c := range contenders {
		for i, s := range []series{c.p50, c.p99} {
			bar([]string{c.name, ""}[i], math.Log10(s.median()*1000), 5, []string{"p50 ", "p99 "}[i]+figure(s.median())+" s")
		}
	}
}

func (c *contender) run(ctx context.Context) error {
	progress(c.title + ": " + c.name)
	objects, agentPods := c.seed(c.scheduler, c.tainted)
	return withRig(ctx, objects, func(ctx context.Context, r *rig) error {
		if err := r.observe(ctx); err != nil {
			return err
		}
		if err := c.warm(ctx, r); err != nil {
			return err
		}
		before, err := r.Writes(cluster.DaemongateUser)
		if err != nil {
			return err
		}
		if err := c.open(ctx, r, agentPods); err != nil {
			return err
		}
		return c.record(ctx, r, len(before))
	})
}

// warm lets the scheduler do what it can before any agent is ready.
func (c *contender) warm(ctx context.Context, r *rig) error {
	if c.scheduler == noScheduler {
		return sleep(ctx, time.Now().Add(2*time.Second))
	}
	args := ""
	if c.holdsExpire {
		args = "holdTimeout: 10s"
	}
	if err := r.start(ctx, c.scheduler, args); err != nil {
		return err
	}
	c.profile(ctx, r, "placing", 1+c.pods()/300)
	start := time.Now()
	err := r.idle(ctx, c.holdsExpire)
	c.idleAfter = append(c.idleAfter, time.Since(start).Seconds())
	progress("idle")
	return err
}

// open turns the agents Ready on schedule, whether or not the last one's pods are bound yet.
func (c *contender) open(ctx context.Context, r *rig, agentPods []*corev1.Pod) error {
	if r.toBind() == 0 {
		return nil
	}
	c.profile(ctx, r, "releasing", 1+int(c.pace().Seconds()*float64(c.newNodes)))
	var group errgroup.Group
	start := time.Now()
	for i, agent := range agentPods {
		if err := sleep(ctx, start.Add(time.Duration(i)*c.pace())); err != nil {
			return err
		}
		group.Go(func() error {
			err := c.openNode(ctx, r, agent)
			for j := 0; err == nil && c.scheduler == noScheduler && j < c.podsPerNode; j++ {
				group.Go(func() error {
					return r.Client.CoreV1().Pods(metav1.NamespaceDefault).Bind(ctx, &corev1.Binding{
						ObjectMeta: metav1.ObjectMeta{Name: podName(i, j)}, Target: corev1.ObjectReference{Kind: "Node", Name: newNodeName(i)},
					}, metav1.CreateOptions{})
				})
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	err := r.allBound(ctx)
	c.allBound = append(c.allBound, time.Since(start).Seconds())
	return err
}

func (c *contender) openNode(ctx context.Context, r *rig, agent *corev1.Pod) error {
	err := r.setState(ctx, agent, build.Ready)
	if err == nil && c.tainted {
		_, err = r.Client.CoreV1().Nodes().Patch(ctx, agent.Spec.NodeName, types.MergePatchType, []byte(`{"spec":{"taints":null}}`), metav1.PatchOptions{})
	}
	return err
}

func (c *contender) profile(ctx context.Context, r *rig, name string, seconds int) {
	if c.scheduler == ours {
		r.profile(ctx, name, seconds)
	}
}

func (c *contender) record(ctx context.Context, r *rig, writesBefore int) error {
	// The last events are still on their way.
	if err := sleep(ctx, time.Now().Add(time.Second)); err != nil {
		return err
	}
	bindings := r.observer.Bindings(c.scheduler)
	early := len(observer.Early(bindings))
	c.early = append(c.early, float64(early))
	if delays := observer.Delays(bindings); len(delays) > 0 {
		c.p50, c.p99 = append(c.p50, observer.Percentile(delays, 50).Seconds()), append(c.p99, observer.Percentile(delays, 99).Seconds())
	}
	if len(c.p99) > 0 {
		progress("p99 " + figure(c.p99[len(c.p99)-1]) + " s")
	}
	if c.scheduler != ours {
		return nil
	}
	writes, err := r.Writes(cluster.DaemongateUser)
	if err != nil {
		return err
	}
	violations, nodeWrites := r.observer.Violations(ours), cluster.CountWrites(writes)["nodes"]
	if early+len(violations)+nodeWrites > 0 {
		return fmt.Errorf("%d early binds, %d against a constraint, and %d node writes", early, len(violations), nodeWrites)
	}
	var toPods, events float64
	for resource, count := range cluster.CountWrites(writes[writesBefore:]) {
		if strings.HasPrefix(resource, "pods") {
			toPods += float64(count)
		} else {
			events += float64(count)
		}
	}
	c.podWrites, c.eventWrites = append(c.podWrites, toPods/float64(len(bindings))), append(c.eventWrites, events/float64(len(bindings)))
	return nil
}
