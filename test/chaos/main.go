// Command chaos runs a workload under random faults on the embedded cluster,
// and has the observer check every binding.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
)

var (
	duration = flag.Duration("duration", 5*time.Minute, "how long faults go on")
	seed     = flag.Uint64("seed", uint64(time.Now().Unix()), "decides the order of faults; their timing is the machine's")
	whole    = flag.Bool("whole-cluster", false, "let routing.wholeCluster choose each pod's scheduler")
	features = flag.Bool("prepull-and-repair", false, "turn both on, and fail if a puller is left over or a pod is evicted that missed no agent")
	verbose  = flag.Bool("v", false, "print when each fault began and ended, and every finding")
	control  = flag.Bool("control", false, "give the workload to the stock scheduler, and succeed only if the check fails")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := chaos(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
		os.Exit(1)
	}
}

func chaos(ctx context.Context) error {
	scheduler := "daemongate"
	if *control {
		scheduler = corev1.DefaultSchedulerName
	}
	fmt.Printf("%s of faults against %s, with -seed %d\n", *duration, scheduler, *seed)
	result, err := run(ctx, scheduler)
	if result != nil {
		result.print()
	}
	switch {
	case err != nil:
		return err
	case *control && len(result.wrong) == 0:
		return errors.New("the check found no wrong bind by the stock scheduler, so it proves nothing")
	case !*control && len(result.wrong)+len(result.needless)+len(result.lost)+len(result.overfilled)+len(result.leftOver) > 0:
		return fmt.Errorf("with -seed %d, daemongate bound a pod wrongly, evicted one needlessly, lost one, left a puller over, or let a node be overfilled", *seed)
	}
	return nil
}
