package cluster

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"

	"github.com/daemongate/daemongate/test/build"
)

// kubelets stands in for the kubelet of every node, and for the controller that
// taints a node while it is not Ready. The annotations in package build steer it.
type kubelets struct {
	*Cluster
	nodes corelisters.NodeLister
	pods  corelisters.PodLister
	// A name with no namespace is a node's.
	queue workqueue.TypedRateLimitingInterface[cache.ObjectName]
}

func (c *Cluster) startKubelets(ctx context.Context) error {
	factory := informers.NewSharedInformerFactory(c.Client, 0)
	core := factory.Core().V1()
	k := &kubelets{
		Cluster: c, nodes: core.Nodes().Lister(), pods: core.Pods().Lister(),
		queue: workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[cache.ObjectName](10*time.Millisecond, time.Second)),
	}
	enqueue := func(object any) { k.queue.Add(cache.MetaObjectToName(object.(metav1.Object))) }
	for _, informer := range []cache.SharedIndexInformer{core.Nodes().Informer(), core.Pods().Informer()} {
		if _, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: enqueue, UpdateFunc: func(_, object any) { enqueue(object) }}); err != nil {
			return err
		}
	}
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	context.AfterFunc(ctx, k.queue.ShutDown)
	for range 4 {
		go k.work(ctx)
	}
	return ctx.Err()
}

func (k *kubelets) work(ctx context.Context) {
	for {
		name, shutDown := k.queue.Get()
		if shutDown {
			return
		}
		sync := k.syncPod
		if name.Namespace == "" {
			sync = k.syncNode
		}
		if err := sync(ctx, name); err != nil && !apierrors.IsNotFound(err) {
			k.queue.AddRateLimited(name)
		} else {
			k.queue.Forget(name)
		}
		k.queue.Done(name)
	}
}

func (k *kubelets) syncNode(ctx context.Context, name cache.ObjectName) error {
	node, err := k.nodes.Get(name.Name)
	if err != nil {
		return err
	}
	node = node.DeepCopy()
	if len(node.Status.Conditions) == 0 {
		// A bare Node, as someone applied it with kubectl, or one of Karpenter's, which has a size.
		size := node.Status.Allocatable
		if node.Status = build.Node(node.Name).Status; len(size) > 0 {
			node.Status.Capacity, node.Status.Allocatable = size, size
		}
		_, err = k.Client.CoreV1().Nodes().UpdateStatus(ctx, node, metav1.UpdateOptions{})
		return err
	}
	// A kubelet makes an extended resource allocatable once someone adds it to the capacity.
	for resource, amount := range node.Status.Capacity {
		if _, has := node.Status.Allocatable[resource]; !has && strings.Contains(string(resource), "/") {
			node.Status.Allocatable[resource] = amount
			_, err = k.Client.CoreV1().Nodes().UpdateStatus(ctx, node, metav1.UpdateOptions{})
			return err
		}
	}
	if node.Labels[corev1.LabelOSStable] == "" {
		node.Labels = labels.Merge(build.Node(node.Name).Labels, node.Labels)
		_, err = k.Client.CoreV1().Nodes().Update(ctx, node, metav1.UpdateOptions{})
		return err
	}
	notReady := corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule}
	isNotReady := func(taint corev1.Taint) bool { return taint.MatchTaint(&notReady) }
	switch ready, tainted := node.Status.Conditions[0].Status == corev1.ConditionTrue, slices.ContainsFunc(node.Spec.Taints, isNotReady); {
	case ready && tainted:
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isNotReady)
	case !ready && !tainted:
		node.Spec.Taints = append(node.Spec.Taints, notReady)
	default:
		return nil
	}
	_, err = k.Client.CoreV1().Nodes().Update(ctx, node, metav1.UpdateOptions{})
	return err
}

func (k *kubelets) syncPod(ctx context.Context, name cache.ObjectName) error {
	pod, err := k.pods.Pods(name.Namespace).Get(name.Name)
	if err != nil || pod.Spec.NodeName == "" {
		return err
	}
	pods := k.Client.CoreV1().Pods(pod.Namespace)
	if pod.DeletionTimestamp != nil {
		return pods.Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: metav1.NewUIDPreconditions(string(pod.UID))})
	}
	if pod.Spec.ServiceAccountName == checkName && pod.Status.Phase == corev1.PodPending {
		return k.runCheck(ctx, pod)
	}
	if pod.Annotations[build.ReadyAfterAnnotation] == build.Manual || pod.Spec.ServiceAccountName == checkName {
		return nil
	}
	state := k.dueState(ctx, pod, name)
	if state == "" || reportedState(pod) == state {
		return nil
	}
	if driver := pod.Annotations[build.DriverAnnotation]; driver != "" && state == build.Ready {
		if err := k.RegisterDriver(ctx, pod.Spec.NodeName, driver); err != nil {
			return err
		}
	}
	pod = pod.DeepCopy()
	build.SetStatus(pod, state, time.Now())
	_, err = pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	return err
}

// dueState returns how the pod should be doing by now.
func (k *kubelets) dueState(ctx context.Context, pod *corev1.Pod, name cache.ObjectName) build.State {
	if user := pod.Spec.Containers[0].SecurityContext; user != nil && ptr.Deref(user.RunAsNonRoot, false) && ptr.Deref(user.RunAsUser, 1) == 0 {
		return k.stateOfPuller(pod, name)
	}
	if node, err := k.nodes.Get(pod.Spec.NodeName); err == nil && node.Annotations[build.CrashAnnotation] != "" {
		if owner := metav1.GetControllerOf(pod); owner != nil && owner.Name == node.Annotations[build.CrashAnnotation] {
			// Poll, since a change to the node does not queue its pods.
			k.queue.AddAfter(name, time.Second)
			return build.CrashLoopBackOff
		}
	}
	for workload := range strings.SplitSeq(pod.Annotations[build.AfterAnnotation], ",") {
		if workload != "" && !k.HasReadyPod(ctx, workload, pod.Spec.NodeName) {
			k.queue.AddAfter(name, 300*time.Millisecond)
			return build.ProbeFailing
		}
	}
	delay, _ := time.ParseDuration(pod.Annotations[build.ReadyAfterAnnotation])
	if pod.Status.StartTime != nil {
		delay -= time.Since(pod.Status.StartTime.Time)
	}
	if delay > 0 {
		k.queue.AddAfter(name, delay)
		return build.ProbeFailing
	}
	return build.Ready
}

// stateOfPuller returns "" while the puller's images are being pulled, and ConfigError after that.
func (k *kubelets) stateOfPuller(pod *corev1.Pod, name cache.ObjectName) build.State {
	node, err := k.nodes.Get(pod.Spec.NodeName)
	if err != nil || node.Annotations[build.PullAnnotation] == build.Manual {
		return ""
	}
	if takes, _ := time.ParseDuration(node.Annotations[build.PullAnnotation]); time.Since(pod.CreationTimestamp.Time) < takes {
		k.queue.AddAfter(name, time.Second)
		return ""
	}
	return build.ConfigError
}

func reportedState(pod *corev1.Pod) build.State {
	switch containers := pod.Status.ContainerStatuses; {
	case len(containers) == 0:
		return ""
	case containers[0].Ready:
		return build.Ready
	case containers[0].State.Waiting != nil:
		return build.State(containers[0].State.Waiting.Reason)
	}
	return build.ProbeFailing
}
