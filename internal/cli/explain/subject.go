package explain

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/daemongate/daemongate/internal/cli/session"
	"github.com/daemongate/daemongate/internal/cli/workloads"
	"github.com/daemongate/daemongate/internal/kube"
)

// subject is the pod that is explained.
type subject struct {
	pod *corev1.Pod
	// Workload is set if the user named one. pod is then one of its pods, a Pending or unready one first, or its template if it has none.
	Workload *workload `json:"workload,omitempty"`
}

type workload struct {
	workloads.Ref
	Pods        int `json:"pods"`
	PendingPods int `json:"pendingPods"`
}

// kinds maps the names that kubectl accepts to their kinds.
var kinds = map[string]string{
	"po": "Pod", "pod": "Pod", "deploy": "Deployment", "deployment": "Deployment", "sts": "StatefulSet", "statefulset": "StatefulSet",
	"ds": "DaemonSet", "daemonset": "DaemonSet", "rs": "ReplicaSet", "replicaset": "ReplicaSet", "job": "Job",
}

// findSubject returns the pod to explain for an argument of the form POD or KIND/NAME.
func findSubject(ctx context.Context, sess *session.Session, argument string) (subject, error) {
	typed, name, hasKind := strings.Cut(argument, "/")
	if !hasKind {
		typed, name = "pod", argument
	}
	word, _, _ := strings.Cut(strings.ToLower(typed), ".")
	kind := cmp.Or(kinds[word], kinds[strings.TrimSuffix(word, "s")])
	missing := fmt.Errorf("there is no %s %q in namespace %q; name its namespace with -n", strings.ToLower(kind), name, sess.Namespace)
	switch {
	case kind == "":
		return subject{}, fmt.Errorf("cannot explain a %q: give a pod, deployment, statefulset, daemonset, replicaset or job", typed)
	case len(validation.IsDNS1123Subdomain(name)) > 0:
		return subject{}, missing
	case kind != "Pod":
		return findInWorkload(ctx, sess, workloads.Ref{Namespace: sess.Namespace, Kind: kind, Name: name}, missing)
	}
	pod, err := sess.Client.CoreV1().Pods(sess.Namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		err = missing
	}
	return subject{pod: pod}, err
}

func findInWorkload(ctx context.Context, sess *session.Session, ref workloads.Ref, missing error) (subject, error) {
	apiVersion := "apps/v1"
	if ref.Kind == "Job" {
		apiVersion = "batch/v1"
	}
	object, err := kube.GetJSON[struct {
		Metadata metav1.ObjectMeta
		Spec     struct {
			Selector *metav1.LabelSelector
			Template corev1.PodTemplateSpec
		}
	}](ctx, sess.Client, path.Join("/apis", apiVersion, "namespaces", ref.Namespace, strings.ToLower(ref.Kind)+"s", ref.Name))
	if err != nil || object == nil {
		return subject{}, cmp.Or(err, missing)
	}
	list, err := sess.Client.CoreV1().Pods(ref.Namespace).List(ctx, metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(object.Spec.Selector)})
	if err != nil {
		return subject{}, err
	}
	found := subject{Workload: &workload{Ref: ref}}
	for i := range list.Items {
		pod := &list.Items[i]
		if pod.DeletionTimestamp != nil || podutil.IsPodTerminal(pod) || (workloads.Of(pod) != ref && !metav1.IsControlledBy(pod, &object.Metadata)) {
			continue
		}
		if found.Workload.Pods++; pod.Spec.NodeName == "" {
			found.Workload.PendingPods++
		}
		if found.pod == nil || urgency(pod) > urgency(found.pod) {
			found.pod = pod
		}
	}
	if found.pod == nil {
		found.pod = &corev1.Pod{ObjectMeta: object.Spec.Template.ObjectMeta, Spec: object.Spec.Template.Spec}
		found.pod.Namespace = ref.Namespace
		found.pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: apiVersion, Kind: ref.Kind, Name: ref.Name, UID: object.Metadata.UID, Controller: new(true)}}
	}
	return found, nil
}

func urgency(pod *corev1.Pod) int {
	switch {
	case pod.Spec.NodeName == "":
		return 2
	case !podutil.IsPodReady(pod):
		return 1
	}
	return 0
}

func (s subject) isTemplate() bool { return s.Workload != nil && s.Workload.Pods == 0 }
