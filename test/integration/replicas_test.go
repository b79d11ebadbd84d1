package integration

import (
	"context"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

// ownKubelet keeps the simulated kubelets away from daemongate's pods.
const ownKubelet = "\npodAnnotations: {" + build.ReadyAfterAnnotation + ": " + build.Manual + "}"

// deployed is the kubelet of daemongate's own Deployment. It runs the real binary for each pod that is bound, and probes it.
type deployed struct {
	*story
	options cluster.SchedulerOptions
	probe   *corev1.Probe
	// cni, if there is one, must be ready on a pod's node before its process starts.
	cni string

	mu         sync.Mutex
	containers map[types.UID]*container
}

type container struct {
	process     atomic.Pointer[cluster.Server]
	stopProbing context.CancelFunc
}

// deploy installs the chart with these values, on a cluster that runs the workload controllers.
func (s *story) deploy(values, cni string) *deployed {
	s.Helper()
	objects := render(s.T, values+ownKubelet+"\ncontroller: {replicas: 0}")
	s.apply(objects)
	main := find[appsv1.Deployment](s.T, objects).Spec.Template.Spec.Containers[0]
	d := &deployed{
		story: s, probe: main.ReadinessProbe, cni: cni, containers: map[types.UID]*container{},
		options: cluster.SchedulerOptions{Config: find[corev1.ConfigMap](s.T, objects).Data["config.yaml"], Flags: main.Args[1:], LeaderElect: true},
	}
	ctx, cancel := context.WithCancel(s.ctx)
	var running sync.WaitGroup
	running.Go(func() { wait.UntilWithContext(ctx, func(ctx context.Context) { d.sync(ctx, &running) }, 4*poll) })
	s.Cleanup(func() { cancel(); running.Wait() })
	return d
}

func (d *deployed) sync(ctx context.Context, running *sync.WaitGroup) {
	list, err := d.Client.CoreV1().Pods("daemongate-system").List(ctx, metav1.ListOptions{LabelSelector: "app.kubernetes.io/name=daemongate"})
	if err != nil {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	listed := map[types.UID]bool{}
	for _, pod := range list.Items {
		listed[pod.UID] = true
		if pod.Spec.NodeName == "" || d.containers[pod.UID] != nil || (d.cni != "" && !d.HasReadyPod(ctx, d.cni, pod.Spec.NodeName)) {
			continue
		}
		probing, stop := context.WithCancel(ctx)
		c := &container{stopProbing: stop}
		d.containers[pod.UID] = c
		running.Go(func() { d.Probe(probing, &pod, d.probe, c.process.Load) })
		running.Go(func() { d.startProcess(ctx, c) })
	}
	for uid, c := range d.containers {
		if process := c.process.Load(); process != nil && !listed[uid] {
			c.stopProbing()
			process.Signal(syscall.SIGTERM)
			delete(d.containers, uid)
		}
	}
}

func (d *deployed) startProcess(ctx context.Context, c *container) {
	process, err := d.StartDaemongate(ctx, d.options)
	if ctx.Err() == nil && assert.NoError(d, err) {
		c.process.Store(process)
	}
}

// each waits for this many containers to have had a process, and visits them.
func (d *deployed) each(count int, visit func(*container)) {
	d.Helper()
	var started []*container
	d.eventually(func(t *assert.CollectT) {
		d.mu.Lock()
		defer d.mu.Unlock()
		started = nil
		for _, c := range d.containers {
			if c.process.Load() != nil {
				started = append(started, c)
			}
		}
		assert.Len(t, started, count)
	})
	for _, c := range started {
		visit(c)
	}
}
