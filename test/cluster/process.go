package cluster

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Process is a running program whose output goes to a file.
type Process struct {
	cmd     *exec.Cmd
	logPath string
	exited  chan struct{}
}

// These share their cores with what is being tested, so they spend memory to collect less garbage.
// The limits let the benchmark's three large clusters fit in 24 GiB.
var memoryLimits = map[string]string{etcd: "512MiB", apiServer: "3584MiB", controllerManager: "1GiB", raceBuild: "512MiB"}

// Run starts a program that Stop will end.
func (c *Cluster) Run(ctx context.Context, name, target string, args ...string) (*Process, error) {
	path, err := Binary(ctx, target)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	p := &Process{
		cmd:     exec.CommandContext(context.WithoutCancel(ctx), path, args...),
		logPath: filepath.Join(c.Dir, fmt.Sprintf("%s-%d.log", name, len(c.processes))),
		exited:  make(chan struct{}),
	}
	log, err := os.Create(p.logPath)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.SysProcAttr = log, log, childAttributes()
	// Neither the caller's Go settings nor a cluster that it runs in may reach the child.
	p.cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + c.Dir, "GORACE=atexit_sleep_ms=0"}
	if limit, ok := memoryLimits[target]; ok {
		p.cmd.Env = append(p.cmd.Env, "GOGC=400", "GOMEMLIMIT="+limit)
	}
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.cmd.Wait() // Being killed is how it ends.
		close(p.exited)
	}()
	c.processes = append(c.processes, p)
	return p, nil
}

// Signal sends a signal, such as SIGSTOP to freeze the process.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Kill gives the process no chance to clean up, and returns once it is gone.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.exited
}

// Exited reports whether the process has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// PID is the process's ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Log returns the output so far.
func (p *Process) Log() string {
	data, _ := os.ReadFile(p.logPath)
	return string(data)
}

// Tail returns the last lines of the output.
func (p *Process) Tail(lines int) string {
	all := strings.Split(strings.TrimSpace(p.Log()), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}

// await polls until the process is up, and fails early if it ends.
func (p *Process) await(ctx context.Context, up func(context.Context) bool) error {
	err := wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, 5*time.Minute, true, func(ctx context.Context) (bool, error) {
		if p.Exited() {
			return false, fmt.Errorf("it ended with %s", p.cmd.ProcessState)
		}
		return up(ctx), nil
	})
	if err != nil {
		return fmt.Errorf("%s did not start: %w\n%s", filepath.Base(p.cmd.Path), err, p.Tail(15))
	}
	return nil
}

var (
	portBase  = rand.Int32N(portRange)
	portCount atomic.Int32
)

// Below the ephemeral range, so that no outgoing connection takes a port between our look and its use.
const firstPort, portRange = 12000, 20000

func freePort(ctx context.Context) (int, error) {
	var last error
	for range 200 {
		port := int(firstPort + (portBase+portCount.Add(1))%portRange)
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprintf("127.0.0.1:%d", port))
		if err == nil {
			return port, listener.Close()
		}
		last = err
	}
	return 0, fmt.Errorf("no free port on loopback: %w", last)
}
