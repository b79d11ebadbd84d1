package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
	"github.com/daemongate/daemongate/test/observer"
	"github.com/daemongate/daemongate/test/races"
	"github.com/daemongate/daemongate/test/workload"
)

const (
	nodeCount = 20
	// Longer than the window, so that a scheduler that ignores agents is caught.
	agentStartUp = "5s"
	// Long enough for the nodes that are open to fill up, so that pods preempt.
	podLife = 7 * time.Second
	// settled is the time after which every agent is ready again, and the last bound pod has been deleted.
	settled = 10 * time.Second
	// Shorter than the queue's flush, which would rescue a pod that nothing woke.
	recovery = 3 * time.Minute

	preemptAfter = 10 * time.Second
	attachLimit  = 2

	config   = "holdTimeout: 20s\npreemptAfter: 10s" + workload.Agents
	election = `leaderElection: {resourceNamespace: daemongate-system, leaseDuration: 4s, renewDeadline: 3s, retryPeriod: 500ms}`
)

func configuration() string {
	if *features {
		return cluster.ConfigWithArgs("prepull: {namespace: daemongate-prepull}\n"+strings.Replace(config, "name: mesh,", "name: mesh, repair: true,", 1)) + election
	}
	return cluster.ConfigWithArgs(config) + election
}

func agent(name string) *appsv1.DaemonSet {
	template := build.Agent("kube-system/"+name).Annotate(build.ReadyAfterAnnotation, agentStartUp)
	if *whole {
		template.CPU("250m")
		if name == "cni" {
			// Routing leaves a node-critical CNI to the stock scheduler.
			template.PriorityClass("system-node-critical")
		}
	}
	return template.DaemonSet()
}

func node(i int) build.NodeBuilder {
	return build.Node("node-" + strconv.Itoa(i)).Zone(workload.Zones[i%len(workload.Zones)]).
		With(func(n *corev1.Node) { n.Annotations = map[string]string{build.PullAnnotation: "4s"} })
}

type world struct {
	*cluster.Cluster
	observer  *observer.Observer
	proxy     *cluster.Proxy
	scheduler string
	replicas  [2]atomic.Pointer[cluster.Server]

	mu     sync.Mutex
	faults map[string]int
	stalls []stall
	// restarts are the API server's.
	restarts []stall
	// rounds are the races with the stock scheduler that were played.
	rounds []raceRound
	// victims are the pods that a reboot has brought back ahead of their agent, and pullers all that were seen.
	victims, pullers sets.Set[string]
}

func run(ctx context.Context, scheduler string) (_ *result, err error) {
	c, err := cluster.Start(ctx, cluster.Options{Controllers: []string{"replicaset-controller"}})
	if err != nil {
		return nil, err
	}
	var background sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	defer func() {
		cancel()
		background.Wait()
		err = errors.Join(err, c.Stop())
	}()
	w := &world{Cluster: c, scheduler: scheduler, faults: map[string]int{}, victims: sets.New[string](), pullers: sets.New[string]()}
	if w.observer, err = observer.Start(ctx, c.Etcd); err != nil {
		return nil, err
	}
	if w.proxy, err = c.StartProxy(ctx); err != nil {
		return nil, err
	}
	w.create(ctx, append(workload.PriorityClasses(), races.Objects()...)...)
	for _, name := range workload.AgentNames {
		w.create(ctx, agent(name))
	}
	if *features {
		if err := w.turnOnFeatures(ctx, &background); err != nil {
			return nil, err
		}
	}
	for i := range w.replicas {
		if err := w.revive(ctx, i); err != nil {
			return nil, err
		}
		// A replica that loses its Lease exits, and so does one that finds no API server.
		background.Go(func() { every(ctx, 200*time.Millisecond, func() { _ = w.revive(ctx, i) }) })
	}
	if *whole {
		if err := w.routeWholeCluster(ctx, &background); err != nil {
			return nil, err
		}
	}
	for i := range nodeCount {
		w.create(ctx, node(i), build.LimitedCSINode(node(i).Name, workload.Driver, attachLimit))
	}
	background.Go(func() { w.reap(ctx) })

	w.storm(ctx)
	var notRepaired error
	if *features {
		notRepaired = w.awaitRepair(ctx)
	}
	if !*control {
		w.drain(ctx)
	}
	if err := w.observer.Sync(ctx); err != nil {
		return nil, err
	}
	r := w.result()
	if *features {
		err = errors.Join(notRepaired, w.judgeFeatures(ctx, r))
	}
	return r, err
}

// storm runs the workload, the faults and the races for -duration. It returns when the last fault has been mended.
func (w *world) storm(ctx context.Context) {
	storming, cancel := context.WithTimeout(ctx, *duration)
	defer cancel()
	var group sync.WaitGroup
	group.Go(func() { w.load(ctx, storming) })
	group.Go(func() { w.shuffle(storming, 1, 4*time.Second, w.controlPlaneFaults(ctx)) })
	if !*control {
		group.Go(func() { w.race(ctx, storming) })
	}
	// Each goroutine breaks nodes of its own, so that one fault cannot undo another.
	const troublemakers = 4
	for i := range troublemakers {
		group.Go(func() { w.shuffle(storming, uint64(2+i), 3*time.Second, w.nodeFaults(ctx, i, troublemakers)) })
	}
	group.Wait()
}

// drain returns once no pod has been bound for a while, and none is Pending beside a node that fits.
// If it times out instead, the pods that are still Pending are reported as lost.
func (w *world) drain(ctx context.Context) {
	for lastBind, bindings := time.Now(), 0; time.Since(lastBind) < recovery && ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
		if now := len(w.workloadBindings()); now > bindings {
			lastBind, bindings = time.Now(), now
		}
		if time.Since(lastBind) > settled && len(w.observer.Stranded(w.scheduler)) == 0 {
			return
		}
	}
}

func every(ctx context.Context, interval time.Duration, do func()) {
	wait.UntilWithContext(ctx, func(context.Context) { do() }, interval)
}

func (w *world) revive(ctx context.Context, i int) error {
	if replica := w.replicas[i].Load(); replica != nil && !replica.Exited() {
		return nil
	}
	replica, err := w.StartDaemongate(ctx, cluster.SchedulerOptions{Config: configuration(), LeaderElect: true, Server: w.proxy.URL})
	w.replicas[i].Store(replica)
	return err
}

// insist repeats a request through outages.
func insist(ctx context.Context, request func() error) {
	_ = wait.PollUntilContextTimeout(ctx, 100*time.Millisecond, recovery, true, func(context.Context) (bool, error) {
		err := request()
		return err == nil || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err), nil
	})
}

func (w *world) create(ctx context.Context, objects ...runtime.Object) {
	for _, object := range objects {
		insist(ctx, func() error { return w.Create(ctx, object) })
	}
}

// load makes pods that all but fill the nodes. Unless they are routed, the stock scheduler gets a share, and competes for the room.
func (w *world) load(ctx, storming context.Context) {
	pods := workload.Generator{Random: rand.New(rand.NewPCG(*seed, 0)), Scheduler: w.scheduler, Window: 60}
	if *whole {
		pods.Scheduler = ""
	}
	every(storming, 100*time.Millisecond, func() {
		if !*whole && pods.Random.IntN(5) == 0 {
			w.create(ctx, pods.Foreign())
			return
		}
		pod, storage := pods.Next()
		w.create(ctx, append(storage, pod)...)
	})
}

func (w *world) workloadBindings() []observer.Binding {
	return append(w.observer.Bindings("daemongate"), w.observer.Bindings(corev1.DefaultSchedulerName)...)
}

// reap ends pods a while after they were bound, which makes room for the next.
func (w *world) reap(ctx context.Context) {
	reaped := sets.New[string]()
	every(ctx, 200*time.Millisecond, func() {
		for _, b := range w.workloadBindings() {
			if name, isWorkload := strings.CutPrefix(b.Pod, "default/"); isWorkload && !reaped.Has(name) && time.Since(b.At) > podLife {
				reaped.Insert(name)
				insist(ctx, func() error { return w.Client.CoreV1().Pods("default").Delete(ctx, name, *metav1.NewDeleteOptions(0)) })
			}
		}
	})
}

func (w *world) result() *result {
	r := &result{faults: w.faults, stalls: w.stalls, restarts: w.restarts}
	r.judgeAgents(w.observer.Bindings(w.scheduler))
	r.judgeConstraints(w.observer.Violations(w.scheduler))
	r.judgeEvictions(w.observer.Evictions(w.scheduler, preemptAfter))
	if !*control {
		r.lost = w.observer.Stranded(w.scheduler)
		r.judgeRounds(w.rounds)
		r.judgeOverfills(w.observer, w.workloadBindings())
	}
	return r
}
