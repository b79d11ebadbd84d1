package main

import (
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

// controllerSize runs the controller with the chart's defaults, beside a Cluster Autoscaler's status and one stuck node.
func controllerSize(ctx context.Context) error {
	const idleFor = 20 * time.Second
	for _, nodes := range []int{500, 5000} {
		progress(fmt.Sprintf("controller: %d nodes", nodes))
		var startUp, peak, memory, cpu series
		sets := agents(agentsEach)
		if err := withRig(ctx, func(add func(...runtime.Object)) {
			addSets(add, sets)
			for i := range nodes {
				state := build.Ready
				if i == 0 {
					state = build.CrashLoopBackOff
				}
				addOldNode(add, build.Node(nodeName(i)), sets, state)
				for j := range workloadsEach {
					add(pending(podName(i, j), ours).On(nodeName(i)).Status(build.Ready, time.Now()))
				}
			}
		}, func(ctx context.Context, r *rig) error {
			pod, err := r.ApplyChart(ctx, "routing.enabled=true")
			if err != nil {
				return err
			}
			pod.Spec.NodeName = nodeName(1)
			if err := r.Create(ctx, pod, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
				Namespace: metav1.NamespaceSystem, Name: "cluster-autoscaler-status",
				Annotations: map[string]string{"cluster-autoscaler.kubernetes.io/last-updated": time.Now().Round(0).String()},
			}}); err != nil {
				return err
			}
			for range *runs {
				start := time.Now()
				controller, err := r.StartController(ctx, pod, cluster.ConfigWithArgs(""))
				if err != nil {
					return err
				}
				var before map[string]float64
				if err := wait.PollUntilContextTimeout(ctx, time.Second, 10*time.Minute, false, func(ctx context.Context) (done bool, err error) {
					before, err = controller.Metrics(ctx)
					return before[`daemongate_controller_placeholder_nodes{decision="Full"}`] == 1, err
				}); err != nil {
					return fmt.Errorf("%w: %s", err, controller.Tail(10))
				}
				startUp = append(startUp, time.Since(start).Seconds())
				time.AfterFunc(idleFor+time.Second, controller.Kill)
				highest := make(chan float64, 1)
				go func() { highest <- peakMemory(controller.Process) }()
				if err := sleep(ctx, time.Now().Add(idleFor)); err != nil {
					return err
				}
				after, err := controller.Metrics(ctx)
				if err != nil {
					return err
				}
				memory, cpu = append(memory, after[resident]/mib), append(cpu, 1000*(after[cpuSeconds]-before[cpuSeconds])/idleFor.Seconds())
				peak = append(peak, <-highest*1e6/mib)
			}
			return nil
		}); err != nil {
			return err
		}
		heading(fmt.Sprintf("The controller: %d nodes and %d pods", nodes, nodes*(agentsEach+workloadsEach)))
		row("time until its first placeholder, s", startUp)
		row("peak resident memory, MiB", peak)
		row("resident memory 20 s later, MiB", memory)
		row("CPU in that time, millicores", cpu)
	}
	return nil
}
