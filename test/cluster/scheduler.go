package cluster

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
)

// Server is a running scheduler or controller.
type Server struct {
	*Process
	url string
}

// SchedulerOptions say how to run daemongate. The zero value runs it with no
// configuration and no leader election.
type SchedulerOptions struct {
	// Binary is another build.
	Binary string
	// Config is a whole KubeSchedulerConfiguration; see ConfigWithArgs.
	Config      string
	LeaderElect bool
	// Server is the URL of a Proxy to use in place of the API server.
	Server string
	Flags  []string
}

// ConfigWithArgs returns the configuration of one profile with these plugin args, in YAML.
func ConfigWithArgs(args string) string {
	const indent = "\n          "
	return `apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: daemongate
    plugins: {multiPoint: {enabled: [{name: AgentReadiness}]}}
    pluginConfig:
      - name: AgentReadiness
        args:` + indent + strings.ReplaceAll(strings.TrimSpace(args), "\n", indent) + "\n"
}

// StartDaemongate runs the built scheduler under its ServiceAccount, and returns once it has synced.
func (c *Cluster) StartDaemongate(ctx context.Context, options SchedulerOptions) (*Server, error) {
	if err := c.grantAccess(ctx); err != nil {
		return nil, err
	}
	token, err := c.Token(ctx, "daemongate-system", "daemongate")
	if err != nil {
		return nil, err
	}
	kubeconfig, err := c.WriteKubeconfig(token, options.Server)
	if err != nil {
		return nil, err
	}
	flags := append([]string{"--kubeconfig=" + kubeconfig}, options.Flags...)
	if !options.LeaderElect {
		flags = append(flags, "--leader-elect=false")
	}
	if options.Config != "" {
		if options.Binary == OwnBuild {
			// kube-scheduler's own command ignores --kubeconfig when it has a --config.
			options.Config += "\nclientConnection: {kubeconfig: " + kubeconfig + "}"
		}
		path := c.path("config-" + rand.Text() + ".yaml")
		if err := os.WriteFile(path, []byte(options.Config), 0o600); err != nil {
			return nil, err
		}
		flags = append(flags, "--config="+path)
	}
	server, err := c.startScheduler(ctx, "daemongate", cmp.Or(options.Binary, UnderTest()), flags)
	if err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.daemongates = append(c.daemongates, server)
	}
	return server, err
}

func schedulerToken(adminToken string) string { return adminToken + "-scheduler" }

// SchedulerToken is that of the user system:kube-scheduler.
func (c *Cluster) SchedulerToken() string { return schedulerToken(c.Config.BearerToken) }

// StartOnlyScheduler runs daemongate as kubeadm's static pod would, and returns at once.
func (c *Cluster) StartOnlyScheduler(ctx context.Context, config string) (*Server, error) {
	kubeconfig, err := c.WriteKubeconfig(c.SchedulerToken(), "")
	if err != nil {
		return nil, err
	}
	path := c.path("only-scheduler.yaml")
	if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
		return nil, err
	}
	process, err := c.Run(ctx, "daemongate", UnderTest(), "--config="+path, "--kubeconfig="+kubeconfig, "--leader-elect=true", "--secure-port=0")
	return &Server{Process: process}, err
}

// Daemongates returns every replica that has been started, also those that have ended.
func (c *Cluster) Daemongates() []*Server {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.daemongates)
}

// StartStockScheduler runs kube-scheduler as daemongate is shipped: with the same
// client limit, and with a ServiceAccount's token, which costs the API server more than others.
func (c *Cluster) StartStockScheduler(ctx context.Context, flags ...string) (*Server, error) {
	token, err := c.stockToken(ctx)
	if err != nil {
		return nil, err
	}
	kubeconfig, err := c.WriteKubeconfig(token, "")
	if err != nil {
		return nil, err
	}
	if c.options.APIServer != "" {
		server, err := c.Client.Discovery().ServerVersion()
		if err != nil {
			return nil, err
		}
		// kube-scheduler cannot emulate a version that is newer than its own.
		flags = append(flags, "--emulated-version="+server.Major+"."+min(server.Minor, "37"))
	}
	return c.startScheduler(ctx, "stock", StockScheduler,
		append(flags, "--kubeconfig="+kubeconfig, "--leader-elect=false", "--kube-api-qps=1000", "--kube-api-burst=2000"))
}

func (c *Cluster) stockToken(ctx context.Context) (string, error) {
	account := metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: stockAccount}
	objects := []runtime.Object{&corev1.ServiceAccount{ObjectMeta: account}}
	for _, role := range []string{"system:kube-scheduler", "system:volume-scheduler"} {
		objects = append(objects, &rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: stockAccount + ":" + role},
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: account.Namespace, Name: account.Name}},
		})
	}
	if err := c.Create(ctx, objects...); err != nil && !apierrors.IsAlreadyExists(err) {
		return "", err
	}
	return c.Token(ctx, account.Namespace, account.Name)
}

func (c *Cluster) startScheduler(ctx context.Context, name, binary string, flags []string) (*Server, error) {
	port, err := freePort(ctx)
	if err != nil {
		return nil, err
	}
	process, err := c.Run(ctx, name, binary, append([]string{
		"--bind-address=127.0.0.1", fmt.Sprintf("--secure-port=%d", port),
		"--tls-cert-file=" + c.path("apiserver.crt"), "--tls-private-key-file=" + c.path("apiserver.key"),
		"--authorization-always-allow-paths=/healthz,/readyz,/livez,/metrics,/debug/pprof/*",
	}, flags...)...)
	if err != nil {
		return nil, err
	}
	s := &Server{Process: process, url: fmt.Sprintf("https://127.0.0.1:%d", port)}
	return s, process.await(ctx, func(ctx context.Context) bool {
		_, err := s.Get(ctx, "/readyz")
		return err == nil
	})
}

// Token returns a token of a ServiceAccount.
func (c *Cluster) Token(ctx context.Context, namespace, name string) (string, error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(7 * 24 * 3600))}}
	request, err := c.Client.CoreV1().ServiceAccounts(namespace).CreateToken(ctx, name, request, metav1.CreateOptions{})
	if err != nil {
		return "", fmt.Errorf("getting a token for %s/%s: %w", namespace, name, err)
	}
	return request.Status.Token, nil
}

// The scheduler is our own child on loopback, with a throwaway certificate. Compressing its metrics for each poll would be costly.
var schedulerClient = &http.Client{
	Timeout:   4 * wait.ForeverTestTimeout,
	Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableCompression: true},
}

// Get reads one of the scheduler's endpoints.
func (s *Server) Get(ctx context.Context, path string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.url+path, nil)
	if err != nil {
		return nil, err
	}
	response, err := schedulerClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("GET %s: %s: %.200s", path, response.Status, body)
	}
	return body, err
}

// Metrics returns each series' value by its text, such as `daemongate_nodes{agent="cni",state="stuck"}`.
func (s *Server) Metrics(ctx context.Context) (map[string]float64, error) {
	body, err := s.Get(ctx, "/metrics")
	if err != nil {
		return nil, err
	}
	series := map[string]float64{}
	for line := range strings.Lines(string(body)) {
		space := strings.LastIndexByte(line, ' ')
		if space < 0 || line[0] == '#' {
			continue
		}
		if series[line[:space]], err = strconv.ParseFloat(strings.TrimSpace(line[space:]), 64); err != nil {
			return nil, err
		}
	}
	return series, nil
}
