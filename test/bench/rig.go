package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/daemongate/daemongate/internal/config/presets"
	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
	"github.com/daemongate/daemongate/test/observer"
)

const ours, stock = "daemongate", corev1.DefaultSchedulerName

const ebsDriver = "ebs.csi.aws.com"

type seed = func(add func(...runtime.Object))

// rig is a cluster in which nothing runs but etcd, the API server and what is being measured.
type rig struct {
	*cluster.Cluster
	observer  *observer.Observer
	scheduler *cluster.Server
}

func withRig(ctx context.Context, objects seed, measure func(context.Context, *rig) error) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c, err := cluster.Start(ctx, cluster.Options{NoControllers: true, NoStockScheduler: true, NoKubelets: true, Seed: func(add func(...runtime.Object)) {
		objects(add)
		add(unfit())
	}})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, c.Stop()) }()
	return measure(ctx, &rig{Cluster: c})
}

func (r *rig) observe(ctx context.Context) (err error) {
	if r.observer, err = observer.Start(ctx, r.Etcd); err != nil {
		return err
	}
	return r.observer.Sync(ctx)
}

// start runs a scheduler. With no args, daemongate has its defaults.
func (r *rig) start(ctx context.Context, scheduler, args string) (err error) {
	if scheduler == stock {
		r.scheduler, err = r.StartStockScheduler(ctx)
	} else {
		r.scheduler, err = r.StartDaemongate(ctx, cluster.SchedulerOptions{Config: cluster.ConfigWithArgs(args)})
	}
	return err
}

// toBind leaves out the unfit pod.
func (r *rig) toBind() int { return r.observer.Pending() - 1 }

func (r *rig) allBound(ctx context.Context) error {
	return wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, 10*time.Minute, true, func(context.Context) (bool, error) {
		return r.toBind() == 0, nil
	})
}

// idle waits until the scheduler's queue is at rest and it has all but stopped using the CPU, and if asked until it holds no pod.
func (r *rig) idle(ctx context.Context, holdingNone bool) error {
	const interval, idleCPU = 2 * time.Second, 0.1
	var cpuBefore float64
	return wait.PollUntilContextTimeout(ctx, interval, 10*time.Minute, false, func(ctx context.Context) (bool, error) {
		metrics, err := r.scheduler.Metrics(ctx)
		used := metrics[cpuSeconds] - cpuBefore
		cpuBefore = metrics[cpuSeconds]
		queued := metrics[`scheduler_pending_pods{queue="active"}`] + metrics[`scheduler_pending_pods{queue="backoff"}`]
		return used < idleCPU && queued == 0 && (!holdingNone || metrics[heldNow] == 0), err
	})
}

// profile saves a CPU profile of the next while.
func (r *rig) profile(ctx context.Context, name string, seconds int) {
	go r.save(ctx, name, "/debug/pprof/profile?seconds="+strconv.Itoa(seconds))
}

// save writes one of the scheduler's profiles, if profiles were asked for.
func (r *rig) save(ctx context.Context, name, path string) {
	if *profiles == "" {
		return
	}
	data, err := r.scheduler.Get(ctx, path)
	if err := errors.Join(err, os.WriteFile(filepath.Join(*profiles, name+".pprof"), data, 0o600)); err != nil {
		progress("no profile: " + err.Error())
	}
}

const (
	cpuSeconds = "process_cpu_seconds_total"
	resident   = "process_resident_memory_bytes"
	heap       = "go_memstats_heap_alloc_bytes"
	heldNow    = "daemongate_held_pods"
	parkedNow  = "daemongate_parked_pods"
	mib        = 1 << 20
)

// afterGC returns the scheduler's metrics with only what is live on its heap.
func (r *rig) afterGC(ctx context.Context) (map[string]float64, error) {
	if _, err := r.scheduler.Get(ctx, "/debug/pprof/heap?gc=1"); err != nil {
		return nil, err
	}
	return r.scheduler.Metrics(ctx)
}

func (r *rig) setState(ctx context.Context, pod *corev1.Pod, state build.State) error {
	build.SetStatus(pod, state, time.Now())
	_, err := r.Client.CoreV1().Pods(pod.Namespace).UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}

func sleep(ctx context.Context, until time.Time) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(time.Until(until)):
		return nil
	}
}

// agents are DaemonSets that the presets detect, as far as there are any. The first is a CNI.
func agents(count int) (sets []*appsv1.DaemonSet) {
	names := []string{
		"kube-system/cilium", "kube-system/aws-node", "kube-system/calico-node", "kube-system/kube-multus-ds", "linkerd-cni/linkerd-cni",
		"kube-system/istio-cni-node", "kube-system/ztunnel", "kube-system/ebs-csi-node", "kube-system/efs-csi-node",
		"kube-system/csi-secrets-store", "kube-system/eks-pod-identity-agent",
	}
	for len(names) < count {
		names = append(names, "default/collector-"+strconv.Itoa(len(names)))
	}
	for _, name := range names[:count] {
		sets = append(sets, lifelike(build.Agent(name)).DaemonSet())
	}
	return sets
}

// everyPreset has a DaemonSet for each preset that is detected. Those for GPUs select no node, as in most pools.
func everyPreset() (sets []*appsv1.DaemonSet) {
	for _, preset := range presets.Detected() {
		if len(preset.DaemonSets) == 0 {
			continue
		}
		match := preset.DaemonSets[0]
		template := lifelike(build.Agent(match.Namespace + "/" + cmp.Or(match.Name, preset.Name)))
		if strings.HasPrefix(preset.Name, "nvidia") {
			template.Select("nvidia.com/gpu.present", "true")
		}
		ds := template.DaemonSet()
		if match.Selector != nil {
			ds.Labels = match.Selector.MatchLabels
		}
		sets = append(sets, ds)
	}
	return sets
}

// lifelike gives a pod about the bulk of a real one.
func lifelike(pod build.PodBuilder) build.PodBuilder {
	main := &pod.Spec.Containers[0]
	for i := range 10 {
		main.Env = append(main.Env, corev1.EnvVar{Name: fmt.Sprintf("SETTING_NUMBER_%d", i), Value: "https://service.example.com:8443/path"})
	}
	main.VolumeMounts = []corev1.VolumeMount{{Name: "config", MountPath: "/etc/application"}}
	return pod.Label("app.kubernetes.io/name", "application").Label("app.kubernetes.io/version", "1.2.3").
		Volume("config", corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: "config"}}})
}

func pending(name, scheduler string) build.PodBuilder {
	return lifelike(build.Pod(name)).Scheduler(scheduler).With(func(p *corev1.Pod) { p.Spec.Priority, p.Status.Phase = new(int32(0)), corev1.PodPending })
}

func addSets(add func(...runtime.Object), sets []*appsv1.DaemonSet) {
	namespaces := []string{metav1.NamespaceSystem, metav1.NamespaceDefault}
	for _, ds := range sets {
		if !slices.Contains(namespaces, ds.Namespace) {
			namespaces = append(namespaces, ds.Namespace)
			add(build.Namespace(ds.Namespace))
		}
		ds.CreationTimestamp = metav1.NewTime(time.Now().Add(-24 * time.Hour))
		add(ds)
	}
}

// addOldNode adds a node that joined an hour ago, with its agents in some state since half a minute later.
func addOldNode(add func(...runtime.Object), node build.NodeBuilder, sets []*appsv1.DaemonSet, state build.State) {
	joined := metav1.NewTime(time.Now().Add(-time.Hour))
	node.CreationTimestamp, node.Status.Conditions[0].LastTransitionTime = joined, joined
	add(node, build.CSINode(node.Name, ebsDriver, "efs.csi.aws.com", "secrets-store.csi.k8s.io", "secrets-store-gke.csi.k8s.io", "csi.spiffe.io"))
	for _, ds := range sets {
		if runs, _ := nodeaffinity.GetRequiredNodeAffinity(&corev1.Pod{Spec: ds.Spec.Template.Spec}).Match(node.Node); !runs {
			continue
		}
		pod := build.DaemonPod(ds, node.Name).Status(state, joined.Add(30*time.Second))
		pod.CreationTimestamp = joined
		add(pod)
	}
}

func nodeName(i int) string { return fmt.Sprintf("node-%04d", i) }

// unfit is a Pending pod of another scheduler that fits nowhere. Every real cluster has one.
func unfit() build.PodBuilder {
	return pending("unfit", "another-scheduler").CPU("64").With(func(pod *corev1.Pod) {
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable}}
	})
}
