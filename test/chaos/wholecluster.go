package main

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

// routeWholeCluster installs whole-cluster routing. It creates a pod for each replica, whose readiness follows the chart's probe.
func (w *world) routeWholeCluster(ctx context.Context, background *sync.WaitGroup) error {
	objects, err := cluster.ReadManifests("manifests/install.yaml")
	if err != nil {
		return err
	}
	var deployment appsv1.Deployment
	i := slices.IndexFunc(objects, func(o *unstructured.Unstructured) bool {
		return o.GetKind() == "Deployment" && o.GetName() == "daemongate"
	})
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(objects[i].Object, &deployment); err != nil {
		return err
	}
	for i := range w.replicas {
		template := deployment.Spec.Template.DeepCopy()
		pod := build.PodBuilder{Pod: &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}}
		pod.Namespace, pod.Name = deployment.Namespace, "replica-"+strconv.Itoa(i)
		err = errors.Join(err, w.Create(ctx, pod.On("no-node-of-the-storm").Annotate(build.ReadyAfterAnnotation, build.Manual)))
		background.Go(func() { w.Probe(ctx, pod.Pod, pod.Spec.Containers[0].ReadinessProbe, w.replicas[i].Load) })
	}
	return errors.Join(err, w.Apply(ctx, "manifests/routing-whole-cluster.yaml"))
}
