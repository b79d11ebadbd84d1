// Command demo runs one workload under the stock scheduler and under daemongate,
// and draws what it observed.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/term"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := demo(ctx)
	if ctx.Err() != nil {
		err = errors.New("interrupted; the cluster is gone")
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func demo(ctx context.Context) error {
	began := time.Now()
	ctx, cancel := context.WithTimeout(ctx, 3*time.Minute)
	defer cancel()
	result, err := run(ctx, func(step string) { fmt.Fprintf(os.Stderr, "[%4.1fs] %s\n", time.Since(began).Seconds(), step) })
	if err != nil {
		return err
	}
	colour := term.IsTerminal(int(os.Stdout.Fd())) && os.Getenv("NO_COLOR") == ""
	fmt.Print(result.draw(colour))
	return result.verdict()
}
