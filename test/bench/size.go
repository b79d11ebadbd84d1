package main

import (
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/daemongate/daemongate/test/build"
)

const agentsEach, flaps = 10, 500

type footprint struct{ heap, resident, change series }

func size(ctx context.Context) error {
	var changes []series
	for _, nodes := range []int{500, 5000} {
		sets, results := agents(agentsEach), map[string]*footprint{ours: {}, stock: {}}
		if err := withRig(ctx, func(add func(...runtime.Object)) {
			addSets(add, sets)
			for i := range nodes {
				addOldNode(add, build.Node(nodeName(i)), sets, build.Ready)
			}
		}, func(ctx context.Context, r *rig) error {
			for range *runs {
				for _, scheduler := range []string{ours, stock} {
					progress(fmt.Sprintf("size: %s on %d nodes", scheduler, nodes))
					if err := results[scheduler].measure(ctx, r, scheduler, sets[0]); err != nil {
						return err
					}
				}
			}
			return nil
		}); err != nil {
			return err
		}
		heading(fmt.Sprintf("Size: %d nodes with 10 agents each", nodes))
		row("our resident memory, MiB", results[ours].resident)
		atMost("our resident memory / the stock scheduler's", results[ours].resident.over(results[stock].resident), 1.15)
		atMost("our live heap / the stock scheduler's", results[ours].heap.over(results[stock].heap), 1.15)
		row("CPU for an agent's change, µs: daemongate", results[ours].change)
		row("CPU for an agent's change, µs: stock scheduler", results[stock].change)
		changes = append(changes, results[ours].change)
	}
	row("an agent's change at 5,000 nodes / at 500", changes[1].over(changes[0]))
	return nil
}

func (f *footprint) measure(ctx context.Context, r *rig, scheduler string, agent *appsv1.DaemonSet) error {
	if err := r.start(ctx, scheduler, ""); err != nil {
		return err
	}
	defer r.scheduler.Kill()
	// Our own handlers and first verdicts come a moment after the scheduler is ready.
	if err := sleep(ctx, time.Now().Add(2*time.Second)); err != nil {
		return err
	}
	before, err := r.afterGC(ctx)
	if err != nil {
		return err
	}
	for i := range flaps {
		pod := build.DaemonPod(agent, nodeName(i)).Pod
		for _, state := range []build.State{build.ProbeFailing, build.Ready} {
			if err := r.setState(ctx, pod, state); err != nil {
				return err
			}
		}
	}
	after, err := r.scheduler.Metrics(ctx)
	f.heap, f.resident = append(f.heap, before[heap]/mib), append(f.resident, before[resident]/mib)
	f.change = append(f.change, 1e6*(after[cpuSeconds]-before[cpuSeconds])/(2*flaps))
	return err
}
