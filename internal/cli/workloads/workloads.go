// Package workloads names the workload of a pod, and reads the templates that future pods will come from.
package workloads

import (
	"context"
	"errors"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/pager"
	"k8s.io/utils/ptr"
)

// Ref names a workload, or a pod that has none.
type Ref struct {
	Namespace string `json:"namespace"`
	Kind      string `json:"kind"`
	Name      string `json:"name"`
}

// String returns namespace/kind/name, with the kind in lower case.
func (r Ref) String() string { return r.Namespace + "/" + strings.ToLower(r.Kind) + "/" + r.Name }

// Of returns the pod's workload. It infers a Deployment from the ReplicaSet's name, which saves reading the ReplicaSet.
func Of(pod *corev1.Pod) Ref {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind == "Node" {
		return Ref{pod.Namespace, "Pod", pod.Name}
	}
	if name, deployed := strings.CutSuffix(owner.Name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); deployed && owner.Kind == "ReplicaSet" {
		return Ref{pod.Namespace, "Deployment", name}
	}
	return Ref{pod.Namespace, owner.Kind, owner.Name}
}

// Templates returns the pod that each of Kubernetes' own workloads would create next.
func Templates(ctx context.Context, client kubernetes.Interface) (map[Ref]*corev1.Pod, error) {
	pods := map[Ref]*corev1.Pod{}
	add := func(apiVersion, kind string, owner metav1.Object, template *corev1.PodTemplateSpec) *corev1.Pod {
		template = template.DeepCopy()
		pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
		pod.Namespace, pod.Name = owner.GetNamespace(), owner.GetName()
		pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: apiVersion, Kind: kind, Name: owner.GetName(), UID: owner.GetUID(), Controller: new(true)}}
		pods[Ref{pod.Namespace, kind, pod.Name}] = pod
		return pod
	}
	apps, batch := client.AppsV1(), client.BatchV1()
	return pods, errors.Join(
		each(ctx, "deployments", apps.Deployments("").List, func(d *appsv1.Deployment) { add("apps/v1", "Deployment", d, &d.Spec.Template) }),
		each(ctx, "daemonsets", apps.DaemonSets("").List, func(ds *appsv1.DaemonSet) { add("apps/v1", "DaemonSet", ds, &ds.Spec.Template) }),
		each(ctx, "statefulsets", apps.StatefulSets("").List, func(set *appsv1.StatefulSet) {
			pod := add("apps/v1", "StatefulSet", set, &set.Spec.Template)
			for _, claim := range set.Spec.VolumeClaimTemplates {
				template := &corev1.PersistentVolumeClaimTemplate{Spec: *claim.Spec.DeepCopy()}
				pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: claim.Name, VolumeSource: corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{VolumeClaimTemplate: template}}})
			}
		}),
		each(ctx, "replicasets", apps.ReplicaSets("").List, func(set *appsv1.ReplicaSet) {
			if owner := metav1.GetControllerOfNoCopy(set); owner == nil || (owner.Kind != "Deployment" && ptr.Deref(set.Spec.Replicas, 1) > 0) {
				add("apps/v1", "ReplicaSet", set, &set.Spec.Template)
			}
		}),
		each(ctx, "replicationcontrollers", client.CoreV1().ReplicationControllers("").List, func(rc *corev1.ReplicationController) {
			add("v1", "ReplicationController", rc, rc.Spec.Template)
		}),
		each(ctx, "cronjobs", batch.CronJobs("").List, func(job *batchv1.CronJob) { add("batch/v1", "CronJob", job, &job.Spec.JobTemplate.Spec.Template) }),
		each(ctx, "jobs", batch.Jobs("").List, func(job *batchv1.Job) {
			if !hasFinished(job) {
				add("batch/v1", "Job", job, &job.Spec.Template)
			}
		}),
	)
}

func hasFinished(job *batchv1.Job) bool {
	for _, c := range job.Status.Conditions {
		if (c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed) && c.Status == corev1.ConditionTrue {
			return true
		}
	}
	return false
}

func each[L, T runtime.Object](ctx context.Context, resource string, list func(context.Context, metav1.ListOptions) (L, error), visit func(T)) error {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return list(ctx, options)
	})
	if err := pages.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		visit(item.(T))
		return nil
	}); err != nil {
		return fmt.Errorf("listing %s: %w", resource, err)
	}
	return nil
}
