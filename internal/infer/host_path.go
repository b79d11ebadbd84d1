package infer

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// hostPath: a pod that mounts a path at or under a directory which a DaemonSet mounts writable needs that DaemonSet.
type hostPath struct{}

var (
	// systemTrees belong to the system, with everything under them. Many DaemonSets only read them, but do not set readOnly.
	systemTrees = strings.Fields(`/bin /boot /dev /lib /lib64 /proc /sbin /sys
		/etc/cni /opt/cni /var/lib/cni /etc/containerd /etc/crio /etc/docker /etc/pki /etc/ssl /etc/systemd /etc/udev
		/run/cdi /run/containerd /run/crio /run/dbus /run/docker /run/k0s /run/k3s /run/lock /run/log /run/netns /run/nri /run/podman
		/run/systemd /run/udev /var/lib/containerd /var/lib/containers /var/lib/docker /var/lib/dpkg /var/lib/k0s/containerd /var/lib/rancher /var/lib/rpm
		/var/log /var/snap/microk8s/common/run`)
	// systemDirectories belong to the system, but an agent can have one of its own in them.
	systemDirectories = sets.New(strings.Fields(`/ /data /etc /etc/kubernetes /home /home/kubernetes /home/kubernetes/bin /media /mnt /opt /opt/bin
		/root /run /srv /tmp /usr /usr/local /var /var/cache /var/lib /var/opt /var/tmp`)...)
)

func (hostPath) Offers(s Source) (offers []Clue) {
	for _, mount := range written(s.spec()) {
		if isAgentsOwn(mount) {
			offers = append(offers, Clue{Key: mount.onNode, Evidence: "which " + nameOf(s.DaemonSet) + " writes"})
		}
	}
	return offers
}

func isAgentsOwn(mount hostMount) bool {
	under := func(tree string) bool { return isUnder(mount.onNode, tree) }
	switch {
	case mount.kind != corev1.HostPathUnset && mount.kind != corev1.HostPathDirectory && mount.kind != corev1.HostPathDirectoryOrCreate:
		return false
	case !path.IsAbs(mount.onNode), systemDirectories.Has(mount.onNode), slices.Contains([]string{".sock", ".lock"}, path.Ext(mount.onNode)):
		return false
	case path.Ext(mount.onNode) == ".d":
		// Anyone drops files into such a directory, and its reader works without them.
		return false
	case strings.Contains(mount.onNode+"/", "/kubelet/"):
		// Distributions move the kubelet's directory. Only a driver has something of its own there.
		return strings.Contains(mount.onNode, "/kubelet/plugins/")
	case under("/etc"), under("/usr"):
		// Unless the volume creates the directory, the path came with the machine, as /etc/localtime does.
		return mount.kind == corev1.HostPathDirectoryOrCreate && !slices.ContainsFunc(systemTrees, under)
	}
	return !slices.ContainsFunc(systemTrees, under)
}

func (hostPath) Uses(pod *corev1.Pod) (uses []Clue) {
	for _, mount := range hostMounts(&pod.Spec) {
		evidence := "mounts " + mount.onNode
		for directory := mount.onNode; path.IsAbs(directory) && directory != "/"; directory = path.Dir(directory) {
			uses = append(uses, Clue{Key: directory, Evidence: evidence})
		}
	}
	return uses
}
