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
		var seconds, memory series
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
				start := time.Now()
				process, err := r.Run(ctx, "audit", cluster.CLI, "audit", "-A", "--kubeconfig", r.Kubeconfig)
				if err != nil {
					return err
				}
				memory, seconds = append(memory, peakMemory(process)), append(seconds, time.Since(start).Seconds())
				if want := fmt.Sprintf("%d of %d running pods", nodes, nodes*(agentsEach+workloadsEach)); !strings.Contains(process.Log(), want) {
					return fmt.Errorf("audit did not say %q: %.500s", want, process.Log())
				}
			}
			return nil
		}); err != nil {
			return err
		}
		heading(fmt.Sprintf("kubectl daemongate audit -A: %d nodes and %d pods", nodes, nodes*(agentsEach+workloadsEach)))
		row("time, s", seconds)
		atMost("peak resident memory, MB", memory, 500)
		times = append(times, seconds)
	}
	row("time at ten times the size / time", times[1].over(times[0]))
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
