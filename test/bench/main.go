// Command bench measures daemongate beside its baselines on the embedded cluster.
// docs/reference/performance.md has the method, and the figures.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"
)

var (
	runs = flag.Int("runs", 3, "how often each measurement is repeated")
	only = flag.String("only", "", "a comma list of live, live-mixed, live-claims, live-shapes, by-host, by-zone, devices, "+
		"scale-up, slow-agents, mixed, claims, steady, presets, inferred, size, controller, held, window and audit; default all")
	interval      = flag.Duration("interval", 0, "the time between two nodes' opening in a scale-up; default that of each scenario")
	liveNodes     = flag.Int("full-nodes", large.fullNodes, "how many full nodes a live scale-up begins with")
	heldFor       = flag.Duration("held-for", 10*time.Minute, "how long the held pods are watched")
	agentFiles    = flag.String("agents", "", "a pattern for files with the DaemonSets and Services of the row inferred; default one for each preset")
	inferredTimes = flag.Int("times", 10, "by how much the row inferred multiplies its DaemonSets")
	profiles      = flag.String("profiles", "", "a directory for the schedulers' profiles")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := bench(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func bench(ctx context.Context) error {
	fmt.Printf("%d cores, shared by the control plane and the scheduler. Figures are the median (least-most) of %d runs.\n", runtime.NumCPU(), *runs)
	scale := &plainScaleUps{}
	ran := false
	for _, row := range []struct {
		name string
		run  func(context.Context) error
	}{
		{"live", plainPods.live(30)}, {"live-mixed", mixedPods.live(20)}, {"live-claims", claimPods.live(10)}, {"live-shapes", manyShapes.live(10)},
		{"by-host", byHost.race}, {"by-zone", byZone.race}, {"devices", devicePods.race},
		{"scale-up", scale.prompt}, {"slow-agents", scale.slow}, {"mixed", mixedPods.measure}, {"claims", claimPods.measure},
		{"steady", steadyWithOneAgent}, {"presets", steadyWithEveryPreset}, {"inferred", steadyWithInference},
		{"size", size}, {"controller", controllerSize}, {"held", held}, {"window", window}, {"audit", audit},
	} {
		if *only != "" && !slices.Contains(strings.Split(*only, ","), row.name) {
			continue
		}
		ran = true
		if err := row.run(ctx); err != nil {
			return fmt.Errorf("%s: %w", row.name, err)
		}
	}
	if !ran {
		return errors.New("-only names no measurement")
	}
	return nil
}
