package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/daemongate/daemongate/internal/install/puller"
	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

const (
	// servers is the namespace of pods that stay for the whole run, and have an owner.
	servers = "servers"
	// With victims on more nodes than this, repair's circuit breaker would stop evicting.
	nodesWithVictims = 3
	// The controller takes no reboot as proof until its watches have been up for a while.
	calmBeforeProof = 15 * time.Second
)

func (w *world) turnOnFeatures(ctx context.Context, background *sync.WaitGroup) error {
	pod, err := w.ApplyChart(ctx, "prepull.enabled=true,repair.enabled=true")
	if err != nil {
		return err
	}
	w.create(ctx, build.Namespace(servers))
	for i := range nodeCount {
		for _, kind := range []string{"early", "late"} {
			name := kind + "-" + strconv.Itoa(i)
			w.create(ctx, build.Pod(servers+"/"+name).App(name).CPU("0").Label("mesh", "on").Label("comes-back", kind).Needs(agent("cni"), agent("mesh")).
				Select(corev1.LabelHostname, node(i).Name).Annotate(build.ReadyAfterAnnotation, build.Manual).ReplicaSet(1))
		}
	}
	var controller *cluster.Server
	background.Go(func() {
		every(ctx, 200*time.Millisecond, func() {
			// The controller exits when it loses its Lease.
			if controller == nil || controller.Exited() {
				controller, _ = w.StartController(ctx, pod, configuration()+"\n")
			}
			for _, pod := range w.list(ctx, puller.Name, metav1.ListOptions{}) {
				w.mu.Lock()
				w.pullers.Insert(string(pod.UID))
				w.mu.Unlock()
			}
		})
	})
	return nil
}

func (w *world) list(ctx context.Context, namespace string, options metav1.ListOptions) (pods []corev1.Pod) {
	insist(ctx, func() error {
		list, err := w.Client.CoreV1().Pods(namespace).List(ctx, options)
		if err == nil {
			pods = list.Items
		}
		return err
	})
	return pods
}

// rebootUndrained reboots a node, and restarts its agents and then its "late" pods. On the first nodesWithVictims nodes it restarts
// the "early" pods before the agents, which makes them victims.
func (w *world) rebootUndrained(ctx context.Context, number int) {
	name := node(number).Name
	on := func(namespace, selector string) []corev1.Pod {
		return w.list(ctx, namespace, metav1.ListOptions{FieldSelector: "spec.nodeName=" + name, LabelSelector: selector})
	}
	restart := func(pods []corev1.Pod) {
		time.Sleep(1500 * time.Millisecond)
		for _, pod := range pods {
			insist(ctx, func() error {
				client := w.Client.CoreV1().Pods(pod.Namespace)
				newest, err := client.Get(ctx, pod.Name, metav1.GetOptions{})
				if err == nil {
					// The simulated kubelet counts an agent's start-up from its start time.
					newest.Status.StartTime = nil
					build.Restart(newest, time.Now())
					_, err = client.UpdateStatus(ctx, newest, metav1.UpdateOptions{})
				}
				return err
			})
		}
	}
	early := on(servers, "comes-back=early")
	w.reboot(ctx, name)
	if number < nodesWithVictims {
		w.mu.Lock()
		for _, pod := range early {
			w.victims.Insert(pod.Name)
		}
		w.mu.Unlock()
		restart(early)
	}
	restart(on(metav1.NamespaceSystem, ""))
	insist(ctx, func() error {
		if !w.HasReadyPod(ctx, "mesh", name) {
			return errors.New("the mesh is not back")
		}
		return nil
	})
	restart(on(servers, "comes-back=late"))
}

// awaitRepair reboots a node after the faults have ended, and waits until its victim is replaced. During the faults the controller
// seldom has proof, and one that never evicts would pass the check for needless evictions.
func (w *world) awaitRepair(ctx context.Context) (err error) {
	// After the API server's restart, a watch can back off for a minute. A reboot in that time proves nothing, so there are further ones.
	for range 3 {
		time.Sleep(calmBeforeProof)
		w.rebootUndrained(ctx, 0)
		if err = wait.PollUntilContextTimeout(ctx, time.Second, time.Minute, true, func(ctx context.Context) (bool, error) {
			w.mu.Lock()
			victims := w.victims.Clone()
			w.mu.Unlock()
			pods := w.list(ctx, servers, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node(0).Name, LabelSelector: "comes-back=early"})
			return slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return !victims.Has(pod.Name) }), nil
		}); err == nil {
			return nil
		}
	}
	return fmt.Errorf("the victim of a reboot after the last fault was not replaced: %w", err)
}

func (w *world) judgeFeatures(ctx context.Context, r *result) error {
	writes, err := w.Writes(cluster.ControllerUser)
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, write := range writes {
		if write.Resource == "pods/eviction" && !w.victims.Has(write.Name) {
			r.needless = append(r.needless, write.Name+", for repair")
		}
	}
	for victim := range w.victims {
		if _, err := w.Client.CoreV1().Pods(servers).Get(ctx, victim, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			r.repaired++
		}
	}
	for _, pod := range w.list(ctx, puller.Name, metav1.ListOptions{}) {
		r.leftOver = append(r.leftOver, pod.Name+" on "+pod.Spec.NodeName)
	}
	r.pullers, r.victims = len(w.pullers), len(w.victims)
	return err
}
