package prepull

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"

	"github.com/daemongate/daemongate/internal/install/puller"
	"github.com/daemongate/daemongate/internal/needs"
)

// maxImagesPerNode limits the images of all of a node's pullers together.
const maxImagesPerNode = 16

// outcome is what became of one image. The values are the metric's.
type outcome string

const (
	pulled    outcome = "pulled"
	failed    outcome = "failed"
	abandoned outcome = "abandoned"
	refused   outcome = "refused"
)

// outcomes are by image.
type outcomes map[string]outcome

// outcomesOf returns what became of each of a puller's images, and whether it has finished. One that is still untried counts as abandoned.
func outcomesOf(pod *corev1.Pod) (all outcomes, finished bool) {
	all, finished = outcomes{}, true
	for _, c := range pod.Spec.Containers {
		var reason string
		if status, reported := podutil.GetContainerStatus(pod.Status.ContainerStatuses, c.Name); reported && status.State.Waiting != nil {
			reason = status.State.Waiting.Reason
		}
		switch reason {
		case "CreateContainerConfigError":
			all[c.Image] = pulled
		case "ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ImageInspectError", "RegistryUnavailable", "SignatureValidationFailed":
			all[c.Image] = failed
		default:
			all[c.Image], finished = abandoned, false
		}
	}
	return all, finished || podutil.IsPodTerminal(pod)
}

// nextImages returns the images for a node's next puller, or none if that must wait.
// A kubelet pulls one image at a time and cancels no pull, so the agents' images must all be there first.
func nextImages(node *corev1.Node, agents []needs.Daemon, expected []*corev1.Pod, tried outcomes) (images []string) {
	has := func(image string) bool {
		return tried[image] == pulled || slices.ContainsFunc(node.Status.Images, func(i corev1.ContainerImage) bool { return slices.Contains(i.Names, image) })
	}
	for _, agent := range agents {
		pod := &corev1.Pod{Spec: agent.DaemonSet.Spec.Template.Spec}
		if len(agent.Pods) > 0 {
			pod = agent.Pods[len(agent.Pods)-1]
		}
		for _, c := range lacking(pod, has) {
			// An agent that waits for the CNI cannot pull yet. It gets its image from a puller, ahead of the workloads.
			if canPull(pod) || len(pod.Spec.ImagePullSecrets) > 0 || c.ImagePullPolicy != corev1.PullIfNotPresent || tried[c.Image] != "" {
				return nil
			}
			images = appendNew(images, c.Image)
		}
	}
	if len(images) == 0 {
		images = slices.DeleteFunc(imagesOf(expected), func(image string) bool { return has(image) || tried[image] != "" })
	}
	return images[:max(0, min(len(images), puller.MaxImages, maxImagesPerNode-len(tried)))]
}

// lacking returns the containers that the kubelet has yet to ask the registry about.
func lacking(pod *corev1.Pod, has func(image string) bool) (containers []corev1.Container) {
	all, statuses := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	started := func(c corev1.Container) bool {
		status, _ := podutil.GetContainerStatus(statuses, c.Name)
		return status.ImageID != "" || status.State.Running != nil || status.State.Terminated != nil
	}
	for _, c := range all {
		present := has(c.Image) || slices.ContainsFunc(all, func(other corev1.Container) bool { return other.Image == c.Image && started(other) })
		if !started(c) && c.ImagePullPolicy != corev1.PullNever && (!present || c.ImagePullPolicy == corev1.PullAlways) {
			containers = append(containers, c)
		}
	}
	return containers
}

func canPull(pod *corev1.Pod) bool {
	_, sandbox := podutil.GetPodCondition(&pod.Status, corev1.PodReadyToStartContainers)
	return pod.Spec.NodeName != "" && (pod.Spec.HostNetwork || (sandbox != nil && sandbox.Status == corev1.ConditionTrue))
}

// imagesOf returns the pods' images. It skips pods with pull secrets, without which a pull would fail or use up the node's anonymous quota.
func imagesOf(pods []*corev1.Pod) (images []string) {
	for _, pod := range pods {
		for c := range podutil.ContainerIter(&pod.Spec, podutil.InitContainers|podutil.Containers) {
			if len(pod.Spec.ImagePullSecrets) == 0 && c.ImagePullPolicy != corev1.PullNever && len(images) < 2*maxImagesPerNode {
				images = appendNew(images, c.Image)
			}
		}
	}
	return images
}

func appendNew(images []string, image string) []string {
	if slices.Contains(images, image) {
		return images
	}
	return append(images, image)
}
