package main

import (
	"context"
	"fmt"
	"strconv"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/observer"
)

const steadyNodes, steadyPods, allPresets = 1000, 3000, 11

type steadyRun struct {
	scheduler       string
	agents          int
	stuck           bool
	throughput, cpu series
}

func steady(ctx context.Context) error {
	for _, count := range []int{1, allPresets} {
		baseline := &steadyRun{scheduler: stock, agents: count}
		calm, stuck := &steadyRun{scheduler: ours, agents: count}, &steadyRun{scheduler: ours, agents: count, stuck: true}
		for range *runs {
			for _, s := range []*steadyRun{calm, baseline, stuck} {
				if err := s.run(ctx); err != nil {
					return err
				}
			}
		}
		heading(fmt.Sprintf("Steady: 3,000 pods onto 1,000 ready nodes, with %d of the presets installed", count))
		row("stock scheduler: pods a second", baseline.throughput)
		row("stock scheduler: CPU for each pod, ms", baseline.cpu)
		atLeast("our throughput / the stock scheduler's", calm.throughput.over(baseline.throughput), 0.95)
		atMost("our CPU / the stock scheduler's", calm.cpu.over(baseline.cpu), 1.08)
		atLeast("our throughput with one node stuck / the stock scheduler's", stuck.throughput.over(baseline.throughput), 0.92)
	}
	return nil
}

func (s *steadyRun) run(ctx context.Context) error {
	name := fmt.Sprintf("steady-%s-agents=%d-stuck=%t", s.scheduler, s.agents, s.stuck)
	progress(name)
	sets := agents(s.agents)
	return withRig(ctx, func(add func(...runtime.Object)) {
		addSets(add, sets)
		for i := range steadyNodes {
			state := build.Ready
			if s.stuck && i == 0 {
				state = build.CrashLoopBackOff
			}
			addOldNode(add, build.Node(nodeName(i)), sets, state)
		}
		for i := range steadyPods {
			add(pending("pod-"+strconv.Itoa(i), s.scheduler).Needs(sets[0]))
		}
	}, func(ctx context.Context, r *rig) error {
		if err := r.observe(ctx); err != nil {
			return err
		}
		if err := r.start(ctx, s.scheduler, ""); err != nil {
			return err
		}
		r.profile(ctx, name, 5)
		before, err := r.scheduler.Metrics(ctx)
		if err != nil {
			return err
		}
		// What was bound during start-up is left out of both figures.
		skipped := steadyPods - r.observer.Pending()
		if err := r.allBound(ctx); err != nil {
			return err
		}
		after, err := r.scheduler.Metrics(ctx)
		if err != nil {
			return err
		}
		bindings := r.observer.Bindings(s.scheduler)[skipped:]
		if early := observer.Early(bindings); len(early) > 0 {
			return fmt.Errorf("%s: %d early binds", name, len(early))
		}
		s.throughput = append(s.throughput, float64(len(bindings)-1)/bindings[len(bindings)-1].At.Sub(bindings[0].At).Seconds())
		s.cpu = append(s.cpu, 1000*(after[cpuSeconds]-before[cpuSeconds])/float64(len(bindings)))
		return nil
	})
}
