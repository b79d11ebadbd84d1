package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
	"github.com/daemongate/daemongate/test/workload"
)

// fault breaks something, and returns once the cluster can recover by itself.
type fault struct {
	name   string
	inject func(*rand.Rand)
}

// shuffle plays every fault once before any comes again, so that a short run sees them all.
func (w *world) shuffle(storming context.Context, stream uint64, pause time.Duration, faults []fault) {
	random := rand.New(rand.NewPCG(*seed, stream))
	for {
		for _, i := range random.Perm(len(faults)) {
			select {
			case <-storming.Done():
				return
			case <-time.After(pause/2 + time.Duration(random.Int64N(int64(pause)))):
			}
			began := time.Now()
			faults[i].inject(random)
			if *verbose {
				fmt.Println(began.Format(clockFormat), "to", time.Now().Format(clockFormat), faults[i].name)
			}
			w.mu.Lock()
			w.faults[faults[i].name]++
			w.mu.Unlock()
		}
	}
}

func anyAgentName(random *rand.Rand) string {
	return workload.AgentNames[random.IntN(len(workload.AgentNames))]
}

// nodeFaults returns faults that hit only the nodes whose number, divided by modulus, leaves this remainder.
func (w *world) nodeFaults(ctx context.Context, remainder, modulus int) []fault {
	pick := func(random *rand.Rand) build.NodeBuilder {
		return node(random.IntN(nodeCount/modulus)*modulus + remainder)
	}
	pods := w.Client.CoreV1().Pods(metav1.NamespaceSystem)
	restartAgents := func(node, selector string) {
		insist(ctx, func() error {
			list, err := pods.List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node, LabelSelector: selector})
			for i := 0; err == nil && i < len(list.Items); i++ {
				pod := &list.Items[i]
				// The simulated kubelet counts an agent's start-up from its start time.
				pod.Status.StartTime = nil
				build.SetStatus(pod, build.ProbeFailing, time.Now())
				if _, err = pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{}); apierrors.IsNotFound(err) {
					// Its DaemonSet is being replaced. The other agents must restart all the same.
					err = nil
				}
			}
			return err
		})
	}
	anyAgent := func(random *rand.Rand) string { return "daemonset=" + anyAgentName(random) }
	// As on a real kubelet, the agents' old Ready stands for a while. That time is longer than window, so a bind that trusts it is caught.
	const staleReady = 3 * time.Second
	faults := []fault{
		{"an agent flaps", func(random *rand.Rand) { restartAgents(pick(random).Name, anyAgent(random)) }},
		{"an agent's pod is replaced", func(random *rand.Rand) {
			options := metav1.ListOptions{FieldSelector: "spec.nodeName=" + pick(random).Name, LabelSelector: anyAgent(random)}
			insist(ctx, func() error { return pods.DeleteCollection(ctx, metav1.DeleteOptions{}, options) })
		}},
		{"a node flaps", func(random *rand.Rand) {
			name := pick(random).Name
			insist(ctx, func() error { return w.SetNodeReady(ctx, name, false) })
			time.Sleep(staleReady)
			insist(ctx, func() error { return w.SetNodeReady(ctx, name, true) })
		}},
		{"a node reboots", func(random *rand.Rand) {
			name := pick(random).Name
			w.reboot(ctx, name)
			time.Sleep(staleReady)
			restartAgents(name, "")
		}},
		{"a node vanishes and comes back", func(random *rand.Rand) {
			n := pick(random)
			insist(ctx, func() error { return w.Client.CoreV1().Nodes().Delete(ctx, n.Name, metav1.DeleteOptions{}) })
			time.Sleep(time.Duration(random.IntN(1000)) * time.Millisecond)
			w.create(ctx, n)
			time.Sleep(staleReady)
			restartAgents(n.Name, "")
		}},
	}
	if *features {
		faults = append(faults, fault{"a node reboots with its pods", func(*rand.Rand) { w.rebootUndrained(ctx, remainder) }})
	}
	return faults
}

func (w *world) reboot(ctx context.Context, name string) {
	insist(ctx, func() error {
		return w.ChangeNodeStatus(ctx, name, func(n *corev1.Node) { build.Reboot(n, time.Now()) })
	})
}

func (w *world) leader(ctx context.Context) *cluster.Server {
	var leader *cluster.Server
	insist(ctx, func() error {
		for i := range w.replicas {
			if replica := w.replicas[i].Load(); replica != nil {
				if metrics, _ := replica.Metrics(ctx); metrics[`leader_election_master_status{name="daemongate"}`] == 1 {
					leader = replica
					return nil
				}
			}
		}
		return errNoLeader
	})
	return leader
}

var errNoLeader = errors.New("no replica leads")

func (w *world) stall(during func()) {
	from := time.Now()
	during()
	w.stalls = append(w.stalls, stall{from, time.Now()})
}

func (w *world) controlPlaneFaults(ctx context.Context) []fault {
	toLeader := func(do func(*cluster.Server)) func(*rand.Rand) {
		return func(*rand.Rand) {
			if leader := w.leader(ctx); leader != nil {
				do(leader)
			}
		}
	}
	freeze := func(d time.Duration) func(*rand.Rand) {
		return toLeader(func(leader *cluster.Server) {
			w.stall(func() {
				leader.Signal(syscall.SIGSTOP)
				time.Sleep(d)
				leader.Signal(syscall.SIGCONT)
			})
		})
	}
	return []fault{
		{"the leader is killed", toLeader(func(leader *cluster.Server) { leader.Kill() })},
		{"the leader freezes within its Lease", freeze(2 * time.Second)},
		{"the leader freezes past its Lease", freeze(7 * time.Second)},
		{"watches are dropped", func(*rand.Rand) { w.proxy.CloseClientConnections() }},
		{"watches are dropped and half of all requests get 429", func(*rand.Rand) {
			w.stall(func() {
				w.proxy.Throttle(func(*http.Request) bool { return rand.IntN(2) == 0 })
				w.proxy.CloseClientConnections()
				time.Sleep(4 * time.Second)
				w.proxy.Throttle(nil)
			})
		}},
		{"the API server restarts", func(*rand.Rand) {
			from := time.Now()
			w.KillAPIServer()
			insist(ctx, func() error { return w.StartAPIServer(ctx) })
			w.restarts = append(w.restarts, stall{from, time.Now()})
			// A real one exits with its Lease. This one has none, and its watches would back off for up to a minute.
			insist(ctx, func() error { return w.RestartStockScheduler(ctx) })
		}},
		{"a DaemonSet is replaced", func(random *rand.Rand) {
			ds := agent(anyAgentName(random))
			insist(ctx, func() error {
				return w.Client.AppsV1().DaemonSets(ds.Namespace).Delete(ctx, ds.Name, metav1.DeleteOptions{})
			})
			w.create(ctx, ds)
			// No garbage collector runs, so the old pods stay Ready until now.
			time.Sleep(3 * time.Second)
			insist(ctx, func() error {
				return w.Client.CoreV1().Pods(ds.Namespace).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: "daemonset=" + ds.Name})
			})
		}},
	}
}
