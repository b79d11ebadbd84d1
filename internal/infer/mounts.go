package infer

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/utils/ptr"
)

// hostMount is a path of the node that a container mounts.
type hostMount struct {
	// onNode is the cleaned path on the node, with /var/run written as /run.
	onNode, inContainer string
	kind                corev1.HostPathType
	writable            bool
}

func hostMounts(spec *corev1.PodSpec) (mounts []hostMount) {
	volumes := map[string]*corev1.HostPathVolumeSource{}
	for i := range spec.Volumes {
		if source := spec.Volumes[i].HostPath; source != nil {
			volumes[spec.Volumes[i].Name] = source
		}
	}
	for container := range podutil.ContainerIter(spec, podutil.InitContainers|podutil.Containers) {
		for _, mount := range container.VolumeMounts {
			source := volumes[mount.Name]
			if source == nil || len(source.Path)+len(mount.SubPath) > longestPath || len(mounts) == mostItems {
				continue
			}
			onNode := path.Join(source.Path, mount.SubPath)
			if isUnder(onNode, "/var/run") {
				onNode = strings.TrimPrefix(onNode, "/var")
			}
			mounts = append(mounts, hostMount{onNode, path.Clean(mount.MountPath), ptr.Deref(source.Type, ""), !mount.ReadOnly})
		}
	}
	return mounts
}

const longestPath = 256

// written returns the mounts that are not read-only.
func written(spec *corev1.PodSpec) []hostMount {
	return slices.DeleteFunc(hostMounts(spec), func(m hostMount) bool { return !m.writable })
}

// isUnder reports whether a clean path is the directory, or lies in it.
func isUnder(file, directory string) bool {
	rest, found := strings.CutPrefix(file, directory)
	return found && (rest == "" || rest[0] == '/')
}
