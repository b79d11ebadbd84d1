package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/observer"
)

const (
	steadyNodes, steadyPods = 1000, 2000
	// sparePods are for what a scheduler binds before and after it is measured.
	sparePods  = 1000
	warmUpPods = 200
	turn       = 250 * time.Millisecond
)

// steadyRun is one scheduler on a cluster of its own. A shared machine's speed
// drifts by more than the differences that we look for, so the schedulers run
// in short turns, each frozen while it is another's.
type steadyRun struct {
	*rig
	name  string
	stuck bool

	// bound and running are the sums of this run's turns.
	bound   int
	running time.Duration

	throughput, cpu series
}

func steadyWithOneAgent(ctx context.Context) error { return steady(ctx, agents(1), nil) }

func steadyWithEveryPreset(ctx context.Context) error { return steady(ctx, everyPreset(), nil) }

// steadyWithInference has agents that the rules find. Those that multiply them each have a node-local Service, and are for other nodes.
func steadyWithInference(ctx context.Context) error {
	sets, services, err := readAgents(*agentFiles)
	if err != nil {
		return err
	}
	for i, given := 0, len(sets); len(sets) < *inferredTimes*given; i++ {
		name := strconv.Itoa(i)
		ds := lifelike(build.Agent("tools/tool-"+name)).Writes("/var/lib/tool-"+name).HostPort(int32(20000+i)).Select("tool", name).DaemonSet()
		sets, services = append(sets, ds), append(services, build.LocalService(ds))
	}
	return steady(ctx, sets, services)
}

func steady(ctx context.Context, sets []*appsv1.DaemonSet, services []runtime.Object) error {
	baseline, calm, stuck := &steadyRun{name: stock}, &steadyRun{name: ours}, &steadyRun{name: ours, stuck: true}
	all := []*steadyRun{baseline, calm, stuck}
	return withClusters(ctx, sets, services, all, func(ctx context.Context) error {
		for run := range *runs {
			if err := takeTurns(ctx, all); err != nil {
				return err
			}
			progress(fmt.Sprintf("steady, run %d: pods a second: stock %.0f, ours %.0f, with one node stuck %.0f",
				run+1, baseline.throughput[run], calm.throughput[run], stuck.throughput[run]))
		}
		heading(fmt.Sprintf("Steady: 2,000 pods onto 1,000 ready nodes, with %d DaemonSets", len(sets)))
		row("stock scheduler: pods a second", baseline.throughput)
		row("stock scheduler: CPU for each pod, ms", baseline.cpu)
		atLeast("our throughput / the stock scheduler's", calm.throughput.over(baseline.throughput), 0.97)
		atMost("our CPU / the stock scheduler's", calm.cpu.over(baseline.cpu), 1.05)
		atLeast("our throughput with one node stuck / the stock scheduler's", stuck.throughput.over(baseline.throughput), 0.92)
		row("our CPU with one node stuck / the stock scheduler's", stuck.cpu.over(baseline.cpu))
		return nil
	})
}

func withClusters(ctx context.Context, sets []*appsv1.DaemonSet, services []runtime.Object, all []*steadyRun, measure func(context.Context) error) error {
	if len(all) == 0 {
		return measure(ctx)
	}
	s := all[0]
	return withRig(ctx, func(add func(...runtime.Object)) {
		addSets(add, sets)
		add(services...)
		for i := range steadyNodes {
			state := build.Ready
			if s.stuck && i == 0 {
				state = build.CrashLoopBackOff
			}
			addOldNode(add, build.Node(nodeName(i)), sets, state)
		}
		for i := range *runs * (steadyPods + sparePods) {
			add(pending("pod-"+strconv.Itoa(i), s.name).Needs(sets[0]))
		}
	}, func(ctx context.Context, r *rig) error {
		s.rig = r
		if err := r.observe(ctx); err != nil {
			return err
		}
		if err := withClusters(ctx, sets, services, all[1:], measure); err != nil {
			return err
		}
		if early := observer.Early(r.observer.Bindings(s.name)); len(early) > 0 {
			return fmt.Errorf("%s: %d early binds, such as %+v", s.name, len(early), early[0])
		}
		return nil
	})
}

func takeTurns(ctx context.Context, all []*steadyRun) error {
	for _, s := range all {
		if err := s.start(ctx, s.name, ""); err != nil {
			return err
		}
		defer s.scheduler.Kill()
		for s.bound = 0; s.bound < warmUpPods; {
			if err := s.takeTurn(ctx); err != nil {
				return err
			}
		}
	}
	if err := settle(ctx, all); err != nil {
		return err
	}
	starts := make([]usage, len(all))
	for i, s := range all {
		var err error
		if starts[i], err = s.usage(ctx); err != nil {
			return err
		}
		s.bound, s.running = 0, 0
		s.profile(ctx, fmt.Sprintf("steady-%d-%s", i, s.name), 15)
	}
	order := slices.Clone(all)
	for !slices.ContainsFunc(all, func(s *steadyRun) bool { return s.bound >= steadyPods }) {
		// An API server finishes its work in the next one's turn, so each follows each equally often.
		slices.Reverse(order[1:])
		for _, s := range order {
			if err := s.takeTurn(ctx); err != nil {
				return err
			}
		}
	}
	for i, s := range all {
		end, err := s.usage(ctx)
		if err != nil {
			return err
		}
		s.throughput = append(s.throughput, float64(s.bound)/s.running.Seconds())
		s.cpu = append(s.cpu, 1000*(end.cpu-starts[i].cpu)/float64(starts[i].pending-end.pending))
	}
	return nil
}

// settle lets the schedulers finish what they do once, such as daemongate's second reading of the cluster's features after 10 s.
// That is no part of the steady state.
func settle(ctx context.Context, all []*steadyRun) error {
	for range 3 {
		next := time.Now().Add(5 * time.Second)
		for _, s := range all {
			if err := s.takeTurn(ctx); err != nil {
				return err
			}
		}
		if err := sleep(ctx, next); err != nil {
			return err
		}
	}
	return nil
}

func (s *steadyRun) takeTurn(ctx context.Context) error {
	before, start := s.toBind(), time.Now()
	s.scheduler.Signal(syscall.SIGCONT)
	err := sleep(ctx, start.Add(turn))
	s.scheduler.Signal(syscall.SIGSTOP)
	after := s.toBind()
	if after == 0 {
		return fmt.Errorf("%s ran out of pods", s.name)
	}
	s.bound, s.running = s.bound+before-after, s.running+time.Since(start)
	return err
}

type usage struct {
	cpu     float64
	pending int
}

// usage leaves the scheduler frozen.
func (s *steadyRun) usage(ctx context.Context) (usage, error) {
	s.scheduler.Signal(syscall.SIGSTOP)
	process, err := procfs.NewProc(s.scheduler.PID())
	if err != nil {
		return usage{}, err
	}
	stat, err := process.Stat()
	if err != nil {
		return usage{}, err
	}
	// Bindings that were on their way arrive.
	err = sleep(ctx, time.Now().Add(turn))
	return usage{stat.CPUTime(), s.toBind()}, err
}
