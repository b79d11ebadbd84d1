//go:build e2e

package e2e

import (
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"runtime"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/utils/ptr"

	"github.com/daemongate/daemongate/test/cluster"
)

const (
	system = "daemongate-system"
	// serviceAddress is that of the Service "kubernetes".
	serviceAddress = "10.96.0.1"
)

// TestTheChartAsRealPods needs a sandbox of its own: it has a kubelet too.
func TestTheChartAsRealPods(t *testing.T) {
	require.NotEmpty(t, os.Getenv("DAEMONGATE_E2E_SANDBOX"), "run this through 'make e2e': outside its sandbox a kubelet would change the host")
	c, err := cluster.Start(t.Context(), cluster.Options{
		NoKubelets: true, NoStockScheduler: true, ServiceAccounts: true,
		Controllers: []string{
			"node-lifecycle-controller", "deployment-controller", "replicaset-controller", "job-controller", "garbage-collector-controller",
			"serviceaccount-controller", "root-ca-certificate-publisher-controller",
		},
	})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, c.Stop()) })
	stockScheduler, err := c.StartStockScheduler(t.Context())
	require.NoError(t, err)
	n := &node{T: t, cluster: c}
	n.forwardService()
	n.startRuntime()
	n.importOurImage()
	n.startKubelet()

	n.helm("install", "--create-namespace", "--values", n.write("/run/values.yaml", `
image: {repository: registry.example.com/daemongate, tag: test, pullPolicy: Never}
resources: {requests: {cpu: 10m, memory: 128Mi}}
leaderElection: {leaseDuration: 8s, renewDeadline: 6s, retryPeriod: 1s}
routing: {enabled: true}
controller: {replicas: 1}
args:
  agents: [{name: mesh, allowMissing: true, daemonSets: [{namespace: kube-system, name: mesh-cni}]}]`))
	require.NoError(t, cluster.Change(t.Context(), c.Client.CoreV1().Namespaces(), "default", func(namespace *corev1.Namespace) {
		namespace.Labels["daemongate.io/enabled"] = "true"
	}))
	n.gates("install")

	leader := n.leader(t, system, "daemongate")
	require.NoError(t, c.Client.CoreV1().Pods(system).Delete(t.Context(), leader, metav1.DeleteOptions{}))
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.NotContains(t, []string{"", leader}, n.leader(t, system, "daemongate"))
	}, patience, poll)
	n.gates("failover")

	n.helm("upgrade", "--reuse-values", "--set=args.holdTimeout=90s")
	n.gates("upgrade")

	n.helm("upgrade", "--reuse-values", "--set=onlyScheduler=true,routing.enabled=false")
	stockScheduler.Kill()
	n.startStaticPod()
	n.gates("only")
}

// forwardService stands in for kube-proxy.
func (n *node) forwardService() {
	n.command(n, "ip", "address", "add", serviceAddress+"/32", "dev", "lo")
	listener, err := new(net.ListenConfig).Listen(n.Context(), "tcp", serviceAddress+":443")
	require.NoError(n, err)
	n.Cleanup(func() { listener.Close() })
	go func() {
		for pod, err := listener.Accept(); err == nil; pod, err = listener.Accept() {
			if server, err := new(net.Dialer).DialContext(n.Context(), "tcp", strings.TrimPrefix(n.cluster.Config.Host, "https://")); err == nil {
				go forward(pod, server)
				go forward(server, pod)
			}
		}
	}()
}

func forward(from, to net.Conn) {
	defer to.Close()
	_, _ = io.Copy(to, from)
}

func (n *node) importOurImage() {
	n.command(n, filepath.Join(cluster.Root(), "bin/tools/image"), "-tag", "registry.example.com/daemongate:test", "-save", "/run/image",
		runtime.GOARCH+"="+filepath.Join(cluster.Root(), cluster.Daemongate)+","+filepath.Join(cluster.Root(), cluster.Controller))
	n.command(n, "tar", "-cf", "/run/image.tar", "-C", "/run/image", ".")
	n.ctr(n, "images", "import", "/run/image.tar")
}

func (n *node) helm(command string, args ...string) {
	n.command(n, filepath.Join(cluster.Root(), "bin/tools/helm"), append([]string{
		command, "daemongate", filepath.Join(cluster.Root(), "manifests/chart"), "--wait", "--timeout=3m", "--namespace", system, "--kubeconfig", n.cluster.Kubeconfig,
	}, args...)...)
}

// leader returns the name of the pod that holds a Lease.
func (n *node) leader(t require.TestingT, namespace, name string) string {
	lease, err := n.cluster.Client.CoordinationV1().Leases(namespace).Get(n.Context(), name, metav1.GetOptions{})
	require.NoError(t, err)
	pod, _, _ := strings.Cut(ptr.Deref(lease.Spec.HolderIdentity, ""), "_")
	return pod
}

// gates starts the agent anew, and checks that pods which name no scheduler wait for it.
func (n *node) gates(round string) {
	daemonSets := n.cluster.Client.AppsV1().DaemonSets(metav1.NamespaceSystem)
	n.write(cniDirectory+"/10-pods.conflist", conflist(""))
	require.NoError(n, n.cluster.Create(n.Context(), meshCNI(4*time.Second).DaemonSet()))
	require.EventuallyWithT(n, func(t *assert.CollectT) {
		assert.NotEmpty(t, n.pods(t, metav1.NamespaceSystem, "daemonset=mesh-cni")[0].Spec.NodeName)
	}, patience, poll)
	n.launch(round, corev1.DefaultSchedulerName, 3)
	assert.Equal(n, map[string]int{tuned: 3}, n.lastWords("group="+round+"-"+corev1.DefaultSchedulerName), round)

	require.NoError(n, daemonSets.Delete(n.Context(), "mesh-cni", metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}))
	require.EventuallyWithT(n, func(t *assert.CollectT) {
		_, err := daemonSets.Get(n.Context(), "mesh-cni", metav1.GetOptions{})
		assert.True(t, apierrors.IsNotFound(err))
	}, patience, poll)
}

// startStaticPod has kubeadm write kube-scheduler's manifest with our patch. The sandbox has /run/kubernetes for the host's /etc/kubernetes.
func (n *node) startStaticPod() {
	read := func(path string) string {
		data, err := os.ReadFile(path)
		require.NoError(n, err)
		return string(data)
	}
	config, err := n.cluster.Client.CoreV1().ConfigMaps(system).Get(n.Context(), "daemongate", metav1.GetOptions{})
	require.NoError(n, err)
	n.write("/run/kubernetes/daemongate.yaml", config.Data["config.yaml"])
	kubeconfig, err := n.cluster.WriteKubeconfig(n.cluster.SchedulerToken(), "")
	require.NoError(n, err)
	whole, err := clientcmd.LoadFromFile(kubeconfig)
	require.NoError(n, err)
	require.NoError(n, errors.Join(clientcmdapi.FlattenConfig(whole), clientcmd.WriteToFile(*whole, "/run/kubernetes/scheduler.conf")))

	patch := read(filepath.Join(cluster.Root(), "manifests/kubeadm/kube-scheduler+json.yaml"))
	n.write("/run/patches/kube-scheduler+json.yaml", regexp.MustCompile(`daemongate:v\S+`).ReplaceAllString(patch, "daemongate:test"))
	n.Setenv("KUBEADM_INIT_DRYRUN_DIR", "/run/kubeadm")
	n.command(n, filepath.Join(cluster.Root(), "bin/tools/k8s134/bin/kubeadm"), "init", "phase", "control-plane", "scheduler", "--dry-run", "--config", n.write("/run/kubeadm.yaml", `
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 192.0.2.1}
nodeRegistration: {criSocket: "unix://`+socket+`"}
patches: {directory: /run/patches}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3`))
	n.write(staticPods+"/kube-scheduler.yaml", strings.ReplaceAll(read("/run/kubeadm/kube-scheduler.yaml"), "path: /etc/kubernetes/", "path: /run/kubernetes/"))
}
