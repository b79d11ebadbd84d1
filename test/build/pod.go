package build

import (
	"maps"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	daemonutil "k8s.io/kubernetes/pkg/controller/daemon/util"
)

// PodBuilder changes its pod in place.
type PodBuilder struct{ *corev1.Pod }

// Pod names daemongate, and asks for 100m of CPU. It takes "name" or "namespace/name".
func Pod(name string) PodBuilder {
	return PodBuilder{&corev1.Pod{
		ObjectMeta: meta(name),
		Spec: corev1.PodSpec{
			SchedulerName: "daemongate",
			Containers:    []corev1.Container{{Name: "main", Image: "example.com/app", Resources: corev1.ResourceRequirements{Requests: cpu("100m")}}},
		},
	}}
}

// Agent starts the template of a DaemonSet as most agents have it: placed by
// the stock scheduler, on the host's network, tolerating everything. Its
// readiness is left to the test.
func Agent(name string) PodBuilder {
	return Pod(name).Scheduler(corev1.DefaultSchedulerName).CPU("0").HostNetwork().TolerateAll().Annotate(ReadyAfterAnnotation, Manual)
}

// DaemonSet returns the DaemonSet with this name and template. Labels are key=value.
func (b PodBuilder) DaemonSet(labels ...string) *appsv1.DaemonSet {
	selector := map[string]string{"daemonset": b.Name}
	ds := &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: b.Namespace, Name: b.Name, UID: types.UID(b.Namespace + "-" + b.Name)},
		Spec: appsv1.DaemonSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: selector},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: maps.Clone(selector), Annotations: b.Annotations}, Spec: b.Spec},
		},
	}
	maps.Copy(ds.Spec.Template.Labels, b.Labels)
	for _, label := range labels {
		key, value, _ := strings.Cut(label, "=")
		metav1.SetMetaDataLabel(&ds.ObjectMeta, key, value)
	}
	return ds
}

// ReplicaSet returns one with this name and template, which selects by the label app.
func (b PodBuilder) ReplicaSet(replicas int32) *appsv1.ReplicaSet {
	return &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{Namespace: b.Namespace, Name: b.Name},
		Spec: appsv1.ReplicaSetSpec{
			Replicas: &replicas, Selector: ofApp(b.Labels["app"]),
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: b.Labels, Annotations: b.Annotations}, Spec: b.Spec},
		},
	}
}

// DaemonPod is the pod that a DaemonSet has on a node, for tests with no controller.
func DaemonPod(ds *appsv1.DaemonSet, node string) PodBuilder {
	template := ds.Spec.Template.DeepCopy()
	pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Namespace, pod.Name, pod.UID = ds.Namespace, ds.Name+"-"+node, ds.UID+types.UID("-"+node)
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(ds, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))}
	return PodBuilder{pod}.On(node)
}

// PendingDaemonPod is DaemonPod before a scheduler has bound it.
func PendingDaemonPod(ds *appsv1.DaemonSet, node string) PodBuilder {
	pod := DaemonPod(ds, node).On("")
	pod.Spec.Affinity = daemonutil.ReplaceDaemonSetPodNodeNameNodeAffinity(pod.Spec.Affinity, node)
	return pod
}

// With applies a change that has no method of its own.
func (b PodBuilder) With(change func(*corev1.Pod)) PodBuilder {
	change(b.Pod)
	return b
}

// Scheduler sets schedulerName.
func (b PodBuilder) Scheduler(name string) PodBuilder {
	b.Spec.SchedulerName = name
	return b
}

// On binds the pod.
func (b PodBuilder) On(node string) PodBuilder {
	b.Spec.NodeName = node
	return b
}

// CPU sets the request.
func (b PodBuilder) CPU(amount string) PodBuilder {
	b.Spec.Containers[0].Resources.Requests = cpu(amount)
	return b
}

// Label sets a label.
func (b PodBuilder) Label(key, value string) PodBuilder {
	metav1.SetMetaDataLabel(&b.ObjectMeta, key, value)
	return b
}

// Annotate sets an annotation.
func (b PodBuilder) Annotate(key, value string) PodBuilder {
	metav1.SetMetaDataAnnotation(&b.ObjectMeta, key, value)
	return b
}

// Needs tells the observer what the pod must not be bound without.
func (b PodBuilder) Needs(daemonSets ...*appsv1.DaemonSet) PodBuilder {
	var names []string
	for _, ds := range daemonSets {
		names = append(names, ds.Namespace+"/"+ds.Name)
	}
	return b.Annotate(NeedsAnnotation, strings.Join(names, ","))
}

// HostNetwork puts the pod on the node's network.
func (b PodBuilder) HostNetwork() PodBuilder {
	b.Spec.HostNetwork = true
	return b
}

// PodNetwork undoes HostNetwork.
func (b PodBuilder) PodNetwork() PodBuilder {
	b.Spec.HostNetwork = false
	return b
}

// TolerateAll tolerates every taint.
func (b PodBuilder) TolerateAll() PodBuilder {
	b.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	return b
}

// TolerateNone undoes TolerateAll.
func (b PodBuilder) TolerateNone() PodBuilder {
	b.Spec.Tolerations = nil
	return b
}

// Select adds to the node selector.
func (b PodBuilder) Select(key, value string) PodBuilder {
	if b.Spec.NodeSelector == nil {
		b.Spec.NodeSelector = map[string]string{}
	}
	b.Spec.NodeSelector[key] = value
	return b
}

// PriorityClass names the pod's class.
func (b PodBuilder) PriorityClass(name string) PodBuilder {
	b.Spec.PriorityClassName = name
	return b
}

// Container adds a container.
func (b PodBuilder) Container(name string) PodBuilder {
	b.Spec.Containers = append(b.Spec.Containers, corev1.Container{Name: name, Image: "example.com/" + name})
	return b
}

// InitContainer adds an init container.
func (b PodBuilder) InitContainer(name string) PodBuilder {
	b.Spec.InitContainers = append(b.Spec.InitContainers, corev1.Container{Name: name, Image: "example.com/" + name})
	return b
}

// Volume adds a volume.
func (b PodBuilder) Volume(name string, source corev1.VolumeSource) PodBuilder {
	b.Spec.Volumes = append(b.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	return b
}

// HostPath mounts a directory of the node.
func (b PodBuilder) HostPath(path string) PodBuilder {
	return b.Volume("host", corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: path}})
}

// Claim mounts a PersistentVolumeClaim.
func (b PodBuilder) Claim(name string) PodBuilder {
	return b.Volume(name, corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}})
}

// InlineCSI mounts an inline volume of a driver.
func (b PodBuilder) InlineCSI(driver string) PodBuilder {
	return b.Volume("inline", corev1.VolumeSource{CSI: &corev1.CSIVolumeSource{Driver: driver}})
}

// Status gives the pod the status that a kubelet would, as of the given time.
func (b PodBuilder) Status(state State, at time.Time) PodBuilder {
	SetStatus(b.Pod, state, at)
	return b
}
