package main

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
	"github.com/daemongate/daemongate/test/observer"
)

const (
	fullNodes, newNodes, pools, podsPerNode = 1000, 200, 20, 20

	readyInterval = 100 * time.Millisecond
	// Counted from the last hold's start: the holds time out just as the agents turn ready, which is the worst case.
	slowWarmUp = 115 * time.Second
)

// contender is one way to get the pods onto the new nodes.
type contender struct {
	name, scheduler string
	warmUp          time.Duration
	// The ideal taint goes the instant that its agent is Ready. With no scheduler, the pods are bound at that instant.
	tainted bool
	slow    bool

	p50, p99, placed, podWrites, eventWrites, early series
}

type scaleUp struct{ taint *contender }

func (s *scaleUp) idealTaint() *contender {
	s.taint = &contender{name: "ideal taint", scheduler: stock, warmUp: *warmUp, tainted: true}
	return s.taint
}

func (s *scaleUp) prompt(ctx context.Context) error {
	gated, taint := &contender{name: ours, scheduler: ours, warmUp: *warmUp}, s.idealTaint()
	floor, plain := &contender{name: "bindings alone", warmUp: 2 * time.Second}, &contender{name: "stock", scheduler: stock}
	if err := compete(ctx, gated, taint, floor); err != nil {
		return err
	}
	if err := plain.run(ctx); err != nil {
		return err
	}
	heading(fmt.Sprintf("Scale-up: 1,000 full nodes, 200 new ones in 20 pools, 4,000 pending pods; after %s an agent turns Ready every 100 ms", *warmUp))
	row("early binds: stock scheduler (one run)", plain.early)
	row("early binds: ideal taint", taint.early)
	gated.report()
	row("p99 from agent Ready to pod bound, s: ideal taint", taint.p99)
	row("p99 from agent Ready to pod bound, s: bindings alone", floor.p99)
	atLeast("ideal taint's p99 / ours", taint.p99.over(gated.p99), 30)
	atMost("our p99 / that of the bindings alone", gated.p99.over(floor.p99), 2)
	plot(floor, gated, taint)
	return nil
}

func (s *scaleUp) slow(ctx context.Context) error {
	gated := &contender{name: ours, scheduler: ours, warmUp: slowWarmUp, slow: true}
	contenders := []*contender{gated}
	if s.taint == nil {
		// How long its pods have been parked makes no difference to a taint, so the runs above serve.
		contenders = append(contenders, s.idealTaint())
	}
	if err := compete(ctx, contenders...); err != nil {
		return err
	}
	heading("The same with agents that turn Ready just as the holds time out")
	gated.report()
	atLeast("ideal taint's p99 / ours", s.taint.p99.over(gated.p99), 1)
	plot(gated, s.taint)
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

func (c *contender) report() {
	row("early binds: daemongate", c.early)
	row("time to hold all 4,000 pods, or to the first Ready, s", c.placed)
	row("writes to pods for each one released", c.podWrites)
	row("events for each one released (the framework's)", c.eventWrites)
	row("p99 from agent Ready to pod bound, s: daemongate", c.p99)
}

func plot(contenders ...*contender) {
	fmt.Println("  agent Ready to pod bound, on a log scale from 1 ms to 100 s:")
	for _, c := range contenders {
		for i, s := range []series{c.p50, c.p99} {
			bar([]string{c.name, ""}[i], math.Log10(s.median()*1000), 5, []string{"p50 ", "p99 "}[i]+figure(s.median())+" s")
		}
	}
}

func newNodeName(i int) string { return "new-" + nodeName(i) }

func podName(node, i int) string { return fmt.Sprintf("pod-%03d-%02d", node, i) }

func (c *contender) run(ctx context.Context) error {
	progress("scale-up: " + c.name)
	sets := agents(1)
	var agentPods []*corev1.Pod
	objects := func(add func(...runtime.Object)) {
		addSets(add, sets)
		for i := range fullNodes {
			addOldNode(add, build.Node(nodeName(i)).Label("pool", strconv.Itoa(i%pools)), sets, build.Ready)
			add(pending("filler-"+nodeName(i), stock).CPU("4").On(nodeName(i)))
		}
		for i := range newNodes {
			node := build.Node(newNodeName(i)).Label("pool", strconv.Itoa(i%pools))
			if c.tainted {
				node.Taint("node.cilium.io/agent-not-ready", corev1.TaintEffectNoSchedule)
			}
			agent := build.DaemonPod(sets[0], node.Name).Status(build.ProbeFailing, time.Now())
			add(node, agent)
			agentPods = append(agentPods, agent.Pod)
			for j := range podsPerNode {
				add(pending(podName(i, j), c.schedulerName()).CPU("200m").Select("pool", strconv.Itoa(i%pools)).Needs(sets...))
			}
		}
	}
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

func (c *contender) schedulerName() string {
	if c.scheduler == "" {
		return "none"
	}
	return c.scheduler
}

// warm lets the scheduler do what it can before any agent is ready.
func (c *contender) warm(ctx context.Context, r *rig) error {
	if c.scheduler != "" {
		if err := r.start(ctx, c.scheduler, ""); err != nil {
			return err
		}
	}
	start := time.Now()
	if c.scheduler == ours {
		r.profile(ctx, "placing", 30)
		took, err := r.holding(ctx, newNodes*podsPerNode, c.warmUp)
		if err != nil {
			return err
		}
		c.placed = append(c.placed, took.Seconds())
		progress("placed for " + figure(took.Seconds()) + " s")
		if c.slow {
			start = time.Now()
		}
	} else if c.warmUp == 0 {
		return r.allBound(ctx)
	}
	return sleep(ctx, start.Add(c.warmUp))
}

// open turns the agents Ready on schedule, whether or not the last one's pods are bound yet.
func (c *contender) open(ctx context.Context, r *rig, agentPods []*corev1.Pod) error {
	if r.observer.Pending() == 0 {
		return nil
	}
	if c.scheduler == ours {
		r.profile(ctx, "releasing", 18)
	}
	var group errgroup.Group
	start := time.Now()
	for i, agent := range agentPods {
		if err := sleep(ctx, start.Add(time.Duration(i)*readyInterval)); err != nil {
			return err
		}
		group.Go(func() error {
			err := r.setState(ctx, agent, build.Ready)
			if err == nil && c.tainted {
				_, err = r.Client.CoreV1().Nodes().Patch(ctx, newNodeName(i), types.MergePatchType, []byte(`{"spec":{"taints":null}}`), metav1.PatchOptions{})
			}
			for j := 0; err == nil && c.scheduler == "" && j < podsPerNode; j++ {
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
	return r.allBound(ctx)
}

func (c *contender) record(ctx context.Context, r *rig, writesBefore int) error {
	// The last events are still on their way.
	if err := sleep(ctx, time.Now().Add(time.Second)); err != nil {
		return err
	}
	bindings := r.observer.Bindings(c.schedulerName())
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
	if nodeWrites := cluster.CountWrites(writes)["nodes"]; early > 0 || nodeWrites > 0 {
		return fmt.Errorf("%d early binds and %d node writes", early, nodeWrites)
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
