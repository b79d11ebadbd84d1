package cluster

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Pool lends control planes, since starting an API server costs more than most tests do.
// Each cluster still has its own controllers, schedulers and kubelets, and finds no object of an earlier one.
// The zero value is ready, and is safe for concurrent use.
type Pool struct {
	mu   sync.Mutex
	idle []*controlPlane
}

type controlPlane struct {
	*Cluster
	etcd *clientv3.Client
	// builtIn are the etcd keys that the control plane had when it started.
	builtIn sets.Set[string]
}

// ownKeys are prefixes of what the API server writes for itself, at any time.
var ownKeys = []string{
	"apiregistration.k8s.io/", "masterleases/", "leases/kube-system/apiserver-", "ranges/", "servicecidrs/", "services/specs/default/kubernetes",
	"namespaces/default", "namespaces/kube-system", "configmaps/kube-system/extension-apiserver-", "configmaps/kube-system/kube-apiserver-",
}

// policyRefresh is longer than the API server takes to forget an admission policy.
const policyRefresh = 1500 * time.Millisecond

// Start starts a cluster on a pooled control plane. A cluster that needs a special API server, or a Seed, gets its own.
func (p *Pool) Start(ctx context.Context, options Options) (*Cluster, error) {
	if options.APIServer != "" || options.APIServerArgs != nil || options.Seed != nil {
		return Start(ctx, options)
	}
	plane, err := p.take(context.WithoutCancel(ctx))
	if err != nil {
		return nil, err
	}
	c := &Cluster{Client: plane.Client, Config: plane.Config, Kubeconfig: plane.Kubeconfig, Etcd: plane.Etcd, options: options}
	c.release = func() error { return p.giveBack(context.WithoutCancel(ctx), plane) }
	return c.start(ctx, func(context.Context) error { return c.linkTo(plane.Cluster) }, c.startComponents)
}

// Stop ends the control planes. Every cluster must have stopped.
func (p *Pool) Stop() (err error) {
	for _, plane := range p.idle {
		err = errors.Join(err, plane.etcd.Close(), plane.Stop())
	}
	return err
}

func (p *Pool) take(ctx context.Context) (plane *controlPlane, err error) {
	p.mu.Lock()
	if len(p.idle) > 0 {
		plane, p.idle = p.idle[0], p.idle[1:]
	}
	p.mu.Unlock()
	if plane != nil {
		return plane, nil
	}
	plane = &controlPlane{}
	if plane.Cluster, err = Start(ctx, Options{NoControllers: true, NoStockScheduler: true, NoKubelets: true}); err != nil {
		return nil, err
	}
	if plane.etcd, err = clientv3.New(clientv3.Config{Endpoints: []string{plane.Etcd}, Logger: zap.NewNop()}); err == nil {
		plane.builtIn, err = plane.keys(ctx)
	}
	return plane, err
}

// giveBack deletes what the cluster created, and returns the control plane to the pool. It deletes in etcd, where no finalizer
// or webhook is in the way, and repeats until nothing is left, in case of a late write.
func (p *Pool) giveBack(ctx context.Context, plane *controlPlane) error {
	for {
		keys, err := plane.keys(ctx)
		if err != nil {
			return err
		}
		left, pause := sets.List(keys.Difference(plane.builtIn)), 50*time.Millisecond
		if len(left) == 0 {
			break
		}
		for _, key := range left {
			if _, err := plane.etcd.Delete(ctx, key); err != nil {
				return err
			}
			if strings.Contains(key, "admissionpolic") {
				pause = policyRefresh
			}
		}
		time.Sleep(pause)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, plane)
	return nil
}

func (c *controlPlane) keys(ctx context.Context) (sets.Set[string], error) {
	const registry = "/registry/"
	response, err := c.etcd.Get(ctx, registry, clientv3.WithPrefix(), clientv3.WithKeysOnly())
	if err != nil {
		return nil, err
	}
	keys := sets.New[string]()
	for _, stored := range response.Kvs {
		if key := string(stored.Key); !slices.ContainsFunc(ownKeys, func(own string) bool { return strings.HasPrefix(key, registry+own) }) {
			keys.Insert(key)
		}
	}
	return keys, nil
}

// linkTo gives the cluster the control plane's certificate, and its audit log from here on.
func (c *Cluster) linkTo(plane *Cluster) error {
	for _, name := range []string{"apiserver.crt", "apiserver.key", "audit.log"} {
		if err := os.Symlink(plane.path(name), c.path(name)); err != nil {
			return err
		}
	}
	log, err := os.Stat(c.path("audit.log"))
	if err == nil {
		c.auditFrom = log.Size()
	}
	return err
}
