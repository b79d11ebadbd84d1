package races

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/test/build"
)

// do repeats a request through outages.
func (r *round) do(request func() error) {
	if r.err != nil {
		return
	}
	var last error
	if wait.PollUntilContextTimeout(r.ctx, poll, patience, true, func(context.Context) (bool, error) {
		last = request()
		return last == nil || apierrors.IsAlreadyExists(last), nil
	}) != nil {
		r.err = cmp.Or(last, r.ctx.Err())
	}
}

func (r *round) create(objects ...runtime.Object) {
	for _, object := range objects {
		r.do(func() error { return r.Create(r.ctx, object) })
	}
}

// node adds a node that only this round's pods can use. It has 4 CPUs for them, and 900m more for agents.
func (r *round) node(i int, taints ...corev1.Taint) string {
	node := build.Node(fmt.Sprint(r.name, "-", i)).CPU("4900m").Label(key, r.name).Taint(key, corev1.TaintEffectNoSchedule)
	node.Spec.Taints = append(node.Spec.Taints, taints...)
	r.create(node, build.CSINode(node.Name, Driver))
	r.nodes = append(r.nodes, node.Name)
	return node.Name
}

// pod returns a pod for this round's nodes. It is never routed, and needs no agent.
func (r *round) pod(name, scheduler string) build.PodBuilder {
	pod := build.Pod(key+"/"+r.name+"-"+name).Scheduler(scheduler).Label(key, r.name).Select(key, r.name).Label("daemongate.io/enabled", "false").Needs()
	pod.Spec.Tolerations = []corev1.Toleration{{Key: key, Operator: corev1.TolerationOpExists}}
	return pod
}

func (r *round) own() metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: key + "=" + r.name}
}

func (r *round) await(what string, holds func([]corev1.Pod) bool) {
	r.do(func() error {
		pods, err := r.Client.CoreV1().Pods(key).List(r.ctx, r.own())
		if err == nil && !holds(pods.Items) {
			return errors.New("waited in vain until " + what)
		}
		return err
	})
}

func count(pods []corev1.Pod, counts func(*corev1.Pod) bool) int {
	return len(slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool { return !counts(&pod) }))
}

func isBound(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" }

func (*round) bound(least int) func([]corev1.Pod) bool {
	return func(pods []corev1.Pod) bool { return count(pods, isBound) >= least }
}

func (*round) rejected(least int) func([]corev1.Pod) bool {
	return func(pods []corev1.Pod) bool {
		return count(pods, func(pod *corev1.Pod) bool { return kube.SchedulerMessage(pod) != "" }) >= least
	}
}

// settlesAt waits until so many pods are bound, and fails if there are more a while later.
func (r *round) settlesAt(want int) {
	r.await(fmt.Sprint(want, " pods are bound"), r.bound(want))
	time.Sleep(settle)
	var got int
	r.await("the pods can be read", func(pods []corev1.Pod) bool { got = count(pods, isBound); return true })
	if r.err == nil && got > want {
		r.err = fmt.Errorf("%w: %d pods are bound, where %d fit", ErrLost, got, want)
	}
}
