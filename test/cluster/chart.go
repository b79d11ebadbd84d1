package cluster

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// ApplyChart renders the chart with these --set values, and creates every object except the Deployments.
// It returns the controller's pod, for StartController.
func (c *Cluster) ApplyChart(ctx context.Context, set string) (*corev1.Pod, error) {
	helm, err := Binary(ctx, "bin/tools/helm")
	if err != nil {
		return nil, err
	}
	rendered, err := exec.CommandContext(ctx, helm, "template", "daemongate", filepath.Join(Root(), "manifests", "chart"),
		"--namespace=daemongate-system", "--no-hooks", "--set=namespace.create=true,"+set).Output()
	if err != nil {
		return nil, fmt.Errorf("rendering the chart: %w", err)
	}
	objects, err := ParseManifests(rendered)
	var controller appsv1.Deployment
	for i := 0; err == nil && i < len(objects); i++ {
		if objects[i].GetKind() != "Deployment" {
			err = c.create(ctx, objects[i])
		} else if objects[i].GetName() == "daemongate-controller" {
			err = runtime.DefaultUnstructuredConverter.FromUnstructured(objects[i].Object, &controller)
		}
	}
	return &corev1.Pod{ObjectMeta: controller.ObjectMeta, Spec: controller.Spec.Template.Spec}, err
}
