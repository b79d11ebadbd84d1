// Package cluster runs a real control plane on loopback: etcd, kube-apiserver,
// the controller manager and the stock scheduler, each built from Go modules.
// Only the kubelets are simulated.
package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

// Options change a cluster from the default, which is the zero value.
type Options struct {
	// APIServer is the path of another kube-apiserver.
	APIServer     string
	APIServerArgs []string
	// Controllers run besides the DaemonSet controller.
	Controllers []string
	// NoControllers, NoStockScheduler and NoKubelets leave a part out.
	NoControllers, NoStockScheduler, NoKubelets bool
	// ServiceAccounts has pods mount their tokens, for a real kubelet.
	ServiceAccounts bool
	// Seed adds what exists before the API server starts. Nothing validates or admits it.
	Seed func(add func(...runtime.Object))
}

// Cluster is a running control plane with RBAC on.
type Cluster struct {
	// Dir holds the logs and the data, until Stop.
	Dir string
	// Client, Config and Kubeconfig are the administrator's.
	Client     kubernetes.Interface
	Config     *rest.Config
	Kubeconfig string
	Etcd       string

	options   Options
	apiPort   int
	apiServer *Process
	stock     *Server
	cancel    context.CancelFunc
	// release returns a borrowed control plane to its Pool. auditFrom is the offset at which this cluster's part of the audit log begins.
	release   func() error
	auditFrom int64

	mu          sync.Mutex
	processes   []*Process
	daemongates []*Server
}

// Start returns a cluster that is ready for use. The caller must Stop it.
func Start(ctx context.Context, options Options) (*Cluster, error) {
	c := &Cluster{options: options, release: func() error { return nil }}
	return c.start(ctx, c.startEtcd, c.seed, c.writeCredentials, c.StartAPIServer, c.startComponents)
}

func (c *Cluster) start(ctx context.Context, steps ...func(context.Context) error) (_ *Cluster, err error) {
	if c.Dir, err = os.MkdirTemp("", "daemongate-cluster-"); err != nil {
		return nil, err
	}
	ctx, c.cancel = context.WithCancel(ctx)
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return nil, errors.Join(err, c.Stop())
		}
	}
	return c, nil
}

// Stop ends every process and removes Dir. It fails if the log of any process reports a data race.
func (c *Cluster) Stop() (err error) {
	c.cancel()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, p := range slices.Backward(c.processes) {
		p.Kill()
		for _, report := range strings.Split(p.Log(), "WARNING: DATA RACE")[1:] {
			report, _, _ = strings.Cut(report, "==================")
			// Ignore one harmless race in Kubernetes: two rejections at once set a waiting pod's flag to the same value, under a read lock.
			if strings.Count(report, "(*waitingPod).stopWithStatus()") < 2 {
				err = fmt.Errorf("%s has a data race:%.6000s", filepath.Base(p.logPath), report)
			}
		}
	}
	return errors.Join(err, c.release(), os.RemoveAll(c.Dir))
}

func (c *Cluster) path(name string) string { return filepath.Join(c.Dir, name) }

func (c *Cluster) startEtcd(ctx context.Context) error {
	client, clientErr := freePort(ctx)
	peer, peerErr := freePort(ctx)
	if err := errors.Join(clientErr, peerErr); err != nil {
		return err
	}
	c.Etcd = fmt.Sprintf("http://127.0.0.1:%d", client)
	peerURL := fmt.Sprintf("http://127.0.0.1:%d", peer)
	_, err := c.Run(ctx, "etcd", etcd,
		"--data-dir="+c.path("etcd"), "--unsafe-no-fsync", "--log-level=warn", "--quota-backend-bytes=8000000000",
		"--listen-client-urls="+c.Etcd, "--advertise-client-urls="+c.Etcd,
		"--listen-peer-urls="+peerURL, "--initial-advertise-peer-urls="+peerURL, "--initial-cluster=default="+peerURL)
	return err
}

type keyPair struct{ certificate, key []byte }

// All clusters share it, since RSA keys are slow to make.
var servingPair = sync.OnceValues(func() (keyPair, error) {
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", []net.IP{net.ParseIP("10.96.0.1")}, nil)
	return keyPair{certificate, key}, err
})

func (c *Cluster) writeCredentials(ctx context.Context) (err error) {
	if c.apiPort, err = freePort(ctx); err != nil {
		return err
	}
	key, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	serving, err := servingPair()
	if err != nil {
		return err
	}
	adminToken := rand.Text()
	tokens := adminToken + ",admin,admin,system:masters\n" + schedulerToken(adminToken) + ",system:kube-scheduler,scheduler\n"
	c.Config = &rest.Config{
		Host: fmt.Sprintf("https://127.0.0.1:%d", c.apiPort), BearerToken: adminToken, QPS: -1,
		TLSClientConfig: rest.TLSClientConfig{CAFile: c.path("apiserver.crt")},
		ContentConfig:   rest.ContentConfig{ContentType: runtime.ContentTypeProtobuf},
		WarningHandler:  rest.NoWarnings{},
	}
	// The API server serves the certificate that it finds in its directory.
	for name, content := range map[string][]byte{
		"apiserver.crt": serving.certificate, "apiserver.key": serving.key, "service-accounts.key": key,
		"tokens.csv": []byte(tokens), "audit-policy.yaml": []byte(auditPolicy),
	} {
		if err := os.WriteFile(c.path(name), content, 0o600); err != nil {
			return err
		}
	}
	if c.Client, err = kubernetes.NewForConfig(c.Config); err != nil {
		return err
	}
	c.Kubeconfig, err = c.WriteKubeconfig(adminToken, "")
	return err
}

// WriteKubeconfig returns the path of a kubeconfig for a token. An empty server means the cluster's own.
func (c *Cluster) WriteKubeconfig(token, server string) (string, error) {
	path := c.path("kubeconfig-" + rand.Text())
	return path, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"embedded": {Server: cmp.Or(server, c.Config.Host), CertificateAuthority: c.Config.CAFile}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"user": {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{"embedded": {Cluster: "embedded", AuthInfo: "user"}},
		CurrentContext: "embedded",
	}, path)
}

// StartAPIServer starts the API server; after KillAPIServer, on the same data and port.
func (c *Cluster) StartAPIServer(ctx context.Context) (err error) {
	// No simulated kubelet mounts a token, so pods need not wait for a ServiceAccount.
	admission := "--disable-admission-plugins=ServiceAccount"
	if c.options.ServiceAccounts {
		admission = "--enable-admission-plugins=ServiceAccount"
	}
	c.apiServer, err = c.Run(ctx, "apiserver", cmp.Or(c.options.APIServer, apiServer), append([]string{
		"--etcd-servers=" + c.Etcd, "--cert-dir=" + c.Dir,
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", fmt.Sprintf("--secure-port=%d", c.apiPort),
		"--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.96.0.0/24",
		"--authorization-mode=RBAC", "--token-auth-file=" + c.path("tokens.csv"), "--allow-privileged",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + c.path("service-accounts.key"),
		"--service-account-signing-key-file=" + c.path("service-accounts.key"),
		admission,
		"--audit-policy-file=" + c.path("audit-policy.yaml"), "--audit-log-path=" + c.path("audit.log"), "--audit-log-maxsize=10000",
	}, c.options.APIServerArgs...)...)
	if err != nil {
		return err
	}
	return c.apiServer.await(ctx, func(ctx context.Context) bool {
		return c.Client.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(ctx).Error() == nil
	})
}

// RestartAPIServer restarts the API server with these flags in place of Options.APIServerArgs, as an upgrade would.
func (c *Cluster) RestartAPIServer(ctx context.Context, args ...string) error {
	c.KillAPIServer()
	c.options.APIServerArgs = args
	return c.StartAPIServer(ctx)
}

// KillAPIServer kills the API server, which drops every connection and watch.
func (c *Cluster) KillAPIServer() { c.apiServer.Kill() }

// RestartStockScheduler starts the cluster's own scheduler, and first kills it if it runs.
func (c *Cluster) RestartStockScheduler(ctx context.Context) (err error) {
	if c.stock != nil {
		c.stock.Kill()
	}
	c.stock, err = c.StartStockScheduler(ctx)
	return err
}

func (c *Cluster) startComponents(ctx context.Context) error {
	if !c.options.NoControllers {
		controllers := strings.Join(append([]string{"daemonset-controller"}, c.options.Controllers...), ",")
		gates := slices.DeleteFunc(slices.Clone(c.options.APIServerArgs), func(arg string) bool { return !strings.HasPrefix(arg, "--feature-gates=") })
		if _, err := c.Run(ctx, "controllers", controllerManager, append(gates, "--kubeconfig="+c.Kubeconfig, "--controllers="+controllers,
			"--root-ca-file="+c.path("apiserver.crt"), "--leader-elect=false", "--secure-port=0", "--kube-api-qps=1000", "--kube-api-burst=2000")...); err != nil {
			return err
		}
	}
	if !c.options.NoStockScheduler {
		if err := c.RestartStockScheduler(ctx); err != nil {
			return err
		}
	}
	if c.options.NoKubelets {
		return nil
	}
	return c.startKubelets(ctx)
}
