package main

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

const workloadsEach = 20

func audit(ctx context.Context) error {
	var times []series
	for _, nodes := range []int{500, 5000} {
		progress(fmt.Sprintf("audit: %d nodes", nodes))
		var seconds, memory, reportSeconds, reportMemory series
		sets := agents(agentsEach)
		if err := withRig(ctx, func(add func(...runtime.Object)) {
			addSets(add, sets)
			for i := range nodes {
				node := build.Node(nodeName(i))
				addOldNode(add, node, sets, build.Ready)
				// The first on each node started before its agents.
				for j := range workloadsEach {
					add(pending(podName(i, j), stock).On(node.Name).Status(build.Ready, node.CreationTimestamp.Add(time.Duration(j)*time.Minute)))
				}
			}
		}, func(ctx context.Context, r *rig) error {
			for range *runs {
				if err := timeCLI(ctx, r, &seconds, &memory, fmt.Sprintf("%d of %d running pods", nodes, nodes*(agentsEach+workloadsEach)), "audit", "-A"); err != nil {
					return err
				}
				if err := timeCLI(ctx, r, &reportSeconds, &reportMemory, fmt.Sprintf("of %d nodes measured in full", nodes), "report"); err != nil {
					return err
				}
			}
			return nil
		}); err != nil {
			return err
		}
		heading(fmt.Sprintf("kubectl daemongate audit -A: %d nodes and %d pods", nodes, nodes*(agentsEach+workloadsEach)))
		row("time, s", seconds)
		atMost("peak resident memory, MB", memory, 500)
		row("report: time, s", reportSeconds)
		row("report: peak resident memory, MB", reportMemory)
		atMost("report's time / audit's", reportSeconds.over(seconds), 1)
		atMost("report's memory / audit's", reportMemory.over(memory), 1)
		times = append(times, seconds)
	}
	row("time at ten times the size / time", times[1].over(times[0]))
	return nil
}

// timeCLI runs a command, which must say what is wanted, and adds its time and its peak memory to the series.
func timeCLI(ctx context.Context, r *rig, seconds, memory *series, want string, args ...string) error {
	start := time.Now()
	process, err := r.Run(ctx, args[0], cluster.CLI, append(args, "--kubeconfig", r.Kubeconfig)...)
	if err != nil {
		return err
	}
	*memory = append(*memory, peakMemory(process))
	*seconds = append(*seconds, time.Since(start).Seconds())
	if !strings.Contains(process.Log(), want) {
		return fmt.Errorf("%s did not say %q: %.500s", args[0], want, process.Log())
	}
	return nil
}

var highWaterMark = regexp.MustCompile(`VmHWM:\s*(\d+) kB`)

// peakMemory returns when the process has ended. Its rusage would not do: that starts at its parent's peak.
func peakMemory(process *cluster.Process) (megabytes float64) {
	for ; !process.Exited(); time.Sleep(10 * time.Millisecond) {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", process.PID()))
		if match := highWaterMark.FindSubmatch(status); match != nil {
			kibibytes, _ := strconv.ParseFloat(string(match[1]), 64)
			megabytes = kibibytes * 1024 / 1e6
		}
	}
	return megabytes
}
