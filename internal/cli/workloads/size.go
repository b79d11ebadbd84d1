package workloads

import (
	"context"
	"path"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"

	"github.com/daemongate/daemongate/internal/kube"
)

// Size is how many pods a workload has.
type Size struct {
	Desired, Ready int32
	// ReadyField is the field of its status that counts the Ready pods.
	ReadyField string
	// Surges says that a rollout starts the new pod of a single replica before it stops the old one.
	Surges bool
}

// IsReplaced reports whether an evicted pod of the workload is known to be made again, and to count as no failure.
func (r Ref) IsReplaced() bool {
	return slices.Contains([]string{"Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController"}, r.Kind)
}

// SizeOf reads the workload's size. It returns nil unless the workload IsReplaced, and can be read.
func SizeOf(ctx context.Context, client kubernetes.Interface, r Ref) *Size {
	// The name comes from an owner reference, which can hold any text.
	if !r.IsReplaced() || len(validation.IsDNS1123Subdomain(r.Name)) > 0 {
		return nil
	}
	group := "/apis/apps/v1"
	if r.Kind == "ReplicationController" {
		group = "/api/v1"
	}
	object, err := kube.GetJSON[struct {
		Spec struct {
			Replicas int32
			Paused   bool
			Strategy appsv1.DeploymentStrategy
		}
		Status struct{ ReadyReplicas, NumberReady, DesiredNumberScheduled int32 }
	}](ctx, client, path.Join(group, "namespaces", r.Namespace, strings.ToLower(r.Kind)+"s", r.Name))
	if err != nil || object == nil {
		return nil
	}
	if r.Kind == "DaemonSet" {
		return &Size{Desired: object.Status.DesiredNumberScheduled, Ready: object.Status.NumberReady, ReadyField: "numberReady"}
	}
	size := &Size{Desired: object.Spec.Replicas, Ready: object.Status.ReadyReplicas, ReadyField: "readyReplicas"}
	if update := object.Spec.Strategy.RollingUpdate; update != nil && !object.Spec.Paused {
		surge, _ := intstr.GetScaledValueFromIntOrPercent(update.MaxSurge, 1, true)
		unavailable, _ := intstr.GetScaledValueFromIntOrPercent(update.MaxUnavailable, 1, false)
		size.Surges = surge > 0 && unavailable == 0
	}
	return size
}
