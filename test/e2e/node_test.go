//go:build e2e

package e2e

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/daemongate/daemongate/test/cluster"
)

const (
	nodeName = "real"
	image    = "example.com/busybox:test"
	// All below /run, /var/lib and /var/log is private to the sandbox.
	cniDirectory = "/run/cni-config"
	staticPods   = "/run/kubernetes/manifests"
	socket       = "/run/containerd/containerd.sock"

	containerdConfig = `version = 2
[plugins."io.containerd.internal.v1.opt"]
  path = "/var/lib/containerd-opt"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "` + image + `"
  restrict_oom_score_adj = true
  disable_apparmor = true
  [plugins."io.containerd.grpc.v1.cri".containerd]
    snapshotter = "overlayfs"
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "/usr/lib/cni"
    conf_dir = "` + cniDirectory + `"
`
	kubeletConfig = `apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates: {KubeletInUserNamespace: true}
containerRuntimeEndpoint: unix://` + socket + `
cgroupDriver: cgroupfs
failCgroupV1: false
failSwapOn: false
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
resolvConf: ""
volumePluginDir: /var/lib/kubelet-volume-plugins
staticPodPath: ` + staticPods + `
enableServer: false
healthzPort: 0
`
)

// conflist is a base CNI, with further plugins chained behind it.
func conflist(chained string) string {
	return `{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": {"type": "host-local", "subnet": "198.51.100.0/24", "routes": [{"dst": "0.0.0.0/0"}]}}` + chained + `]}`
}

// node is a real kubelet and containerd.
type node struct {
	*testing.T
	cluster   *cluster.Cluster
	kubelet   *cluster.Process
	scheduler *cluster.Server
}

func (n *node) write(path, content string) string {
	require.NoError(n, os.MkdirAll(filepath.Dir(path), 0o755))
	// containerd reloads its CNI configuration on a rename.
	require.NoError(n, os.WriteFile(path+".new", []byte(content), 0o644))
	require.NoError(n, os.Rename(path+".new", path))
	return path
}

func (n *node) command(t require.TestingT, name string, args ...string) string {
	output, err := exec.CommandContext(n.Context(), name, args...).CombinedOutput()
	require.NoError(t, err, string(output))
	return string(output)
}

func (n *node) ctr(t require.TestingT, args ...string) string {
	return n.command(t, "ctr", append([]string{"--address", socket, "--namespace", "k8s.io"}, args...)...)
}

func (n *node) run(name, binary string, args ...string) *cluster.Process {
	process, err := n.cluster.Run(n.Context(), name, binary, args...)
	require.NoError(n, err)
	n.Cleanup(func() {
		if n.Failed() {
			n.Logf("%s:\n%s", name, process.Tail(25))
		}
	})
	return process
}

func (n *node) startRuntime() {
	n.write(cniDirectory+"/10-pods.conflist", conflist(""))
	containerd, err := exec.LookPath("containerd")
	require.NoError(n, err)
	n.run("containerd", containerd, "--config", n.write("/run/containerd.toml", containerdConfig))
	archive := n.write("/run/busybox.tar", n.busyboxImage())
	require.EventuallyWithT(n, func(t *assert.CollectT) { n.ctr(t, "images", "import", archive) }, patience, poll)
}

func (n *node) startKubelet() {
	require.NoError(n, os.MkdirAll(staticPods, 0o755))
	n.kubelet = n.run("kubelet", filepath.Join(cluster.Root(), "bin/tools/k8s134/bin/kubelet"),
		"--config", n.write("/run/kubelet.yaml", kubeletConfig), "--kubeconfig", n.cluster.Kubeconfig,
		"--hostname-override", nodeName, "--node-ip", "192.0.2.1")
}

// reboot loses every container and the agent's work, and comes back with a new boot ID.
func (n *node) reboot() (bootID string) {
	n.kubelet.Kill()
	require.EventuallyWithT(n, func(t *assert.CollectT) {
		tasks := strings.Fields(n.ctr(t, "tasks", "list", "--quiet"))
		for _, task := range tasks {
			_ = exec.CommandContext(n.Context(), "ctr", "--address", socket, "--namespace", "k8s.io", "tasks", "kill", "--all", "--signal", "KILL", task).Run()
		}
		require.Empty(t, tasks)
		n.command(t, "sh", "-c", "find /sys/fs/cgroup -depth -type d -path '*/kubepods*' -exec rmdir {} +")
	}, patience, poll)
	n.write(cniDirectory+"/10-pods.conflist", conflist(""))
	require.NoError(n, os.Remove(lateVolume))
	bootID = string(uuid.NewUUID())
	n.command(n, "mount", "--bind", n.write("/run/boot-id", bootID+"\n"), "/proc/sys/kernel/random/boot_id")
	n.startKubelet()
	return bootID
}

func (n *node) busyboxLayer() string {
	path, err := exec.LookPath("busybox")
	require.NoError(n, err)
	busybox, err := os.ReadFile(path)
	require.NoError(n, err)
	return n.tar(map[string]string{"bin/busybox": string(busybox), "bin/sh": string(busybox)})
}

// busyboxImage returns an archive as `docker save` writes it. The image serves as the pause image too.
func (n *node) busyboxImage() string {
	layer := n.busyboxLayer()
	return n.tar(map[string]string{
		"layer.tar": layer,
		"config.json": fmt.Sprintf(`{"architecture": %q, "os": "linux", "config": {"Cmd": ["/bin/busybox", "sleep", "86400"]},
			"rootfs": {"type": "layers", "diff_ids": ["sha256:%x"]}}`, runtime.GOARCH, sha256.Sum256([]byte(layer))),
		"manifest.json": fmt.Sprintf(`[{"Config": "config.json", "RepoTags": [%q], "Layers": ["layer.tar"]}]`, image),
	})
}

func (n *node) tar(files map[string]string) string {
	var buffer bytes.Buffer
	archive := tar.NewWriter(&buffer)
	for name, content := range files {
		require.NoError(n, archive.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}))
		_, err := archive.Write([]byte(content))
		require.NoError(n, err)
	}
	require.NoError(n, archive.Close())
	return buffer.String()
}
