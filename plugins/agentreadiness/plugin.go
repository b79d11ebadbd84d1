// Package agentreadiness is a kube-scheduler plugin that binds a pod only to a
// node on which the DaemonSet agents that it needs are ready.
//
// Add it to a scheduler with
//
//	app.NewSchedulerCommand(app.WithPlugin(agentreadiness.Name, agentreadiness.New))
//
// docs/design.md follows a pod through it.
package agentreadiness

import (
	"context"
	"fmt"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/validation/field"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/utils/clock"

	"github.com/daemongate/daemongate/pkg/apis/config"
	"github.com/daemongate/daemongate/pkg/deadline"
	"github.com/daemongate/daemongate/pkg/informer"
	"github.com/daemongate/daemongate/pkg/leadership"
	"github.com/daemongate/daemongate/pkg/metrics"
	"github.com/daemongate/daemongate/pkg/needs"
	"github.com/daemongate/daemongate/pkg/policy"
	"github.com/daemongate/daemongate/pkg/readiness"
	"github.com/daemongate/daemongate/pkg/watches"
)

// Name is the plugin's name in a KubeSchedulerConfiguration.
const Name = config.PluginName

type plugin struct {
	handle  frameworkHandle
	logger  klog.Logger
	clock   clock.Clock
	lease   *leadership.Lease
	watches *watches.Monitor
	// synced is closed once the tracker has judged every node.
	synced chan struct{}

	policy   *policy.Policy
	cluster  *cluster
	resolver *needs.Resolver
	tracker  *readiness.Tracker
	ledger   *ledger
	reporter *reporter
	// failures holds a *failure for each twinKey.
	failures *utilcache.LRUExpireCache

	// events counts what the scheduling queue remembers while any pod is held.
	events atomic.Uint64
}

// New builds the plugin for one profile. It works until ctx ends.
//
//nolint:revive // The types are aliases of the framework's own Handle and Plugin.
func New(ctx context.Context, args runtime.Object, handle frameworkHandle) (frameworkPlugin, error) {
	compiled, err := loadArgs(args)
	if err != nil {
		return nil, err
	}
	p, err := newPlugin(ctx, compiled, handle, clock.RealClock{})
	if err != nil {
		return nil, err
	}
	factory := handle.SharedInformerFactory()
	synced, err := informer.Subscribe(append(p.tracker.Subscriptions(factory), p.subscriptions(factory)...)...)
	if err != nil {
		return nil, fmt.Errorf("watching the cluster: %w", err)
	}
	if utilfeature.DefaultFeatureGate.Enabled(features.NominatedNodeNameForExpectation) && compiled.HoldTimeout > 0 && !compiled.Audit {
		p.logger.Info("Warning: the feature gate NominatedNodeNameForExpectation is on. Held pods get a nominatedNodeName, " +
			"so Karpenter ignores them and may delete their node as empty. Turn the gate off, or set holdTimeout to 0s")
	}
	go p.run(ctx, synced)
	return p, nil
}

func loadArgs(args runtime.Object) (*policy.Policy, error) {
	var data []byte
	switch args := args.(type) {
	case nil:
	case *runtime.Unknown:
		data = args.Raw
	default:
		return nil, fmt.Errorf("args have type %T: %s decodes them itself, so do not add them to the scheduler's scheme", args, Name)
	}
	return policy.Load(data, field.NewPath("args"))
}

// newPlugin starts no goroutine, so that a simulation can drive the plugin step by step.
func newPlugin(ctx context.Context, compiled *policy.Policy, handle frameworkHandle, clk clock.Clock) (*plugin, error) {
	metrics.Register()
	cluster, err := newCluster(handle.SharedInformerFactory())
	if err != nil {
		return nil, err
	}
	p := &plugin{
		handle:   handle,
		logger:   klog.FromContext(ctx).WithName(Name),
		clock:    clk,
		lease:    leadership.FromContext(ctx),
		watches:  watches.FromContext(ctx),
		synced:   make(chan struct{}),
		policy:   compiled,
		cluster:  cluster,
		resolver: &needs.Resolver{Policy: compiled, Listers: cluster.Listers},
		ledger:   newLedger(cluster, clk),
		failures: utilcache.NewLRUExpireCacheWithClock(maxFailures, clk),
	}
	p.tracker = readiness.NewTracker(compiled, clk, p)
	p.reporter = newReporter(p)
	return p, nil
}

func (p *plugin) run(ctx context.Context, synced []cache.InformerSynced) {
	// The scheduler waits for its own handlers only.
	if !cache.WaitForCacheSync(ctx.Done(), synced...) {
		return
	}
	p.start()
	go p.tracker.Run(ctx)
	// Releases have a loop to themselves, so that nothing delays them.
	go deadline.Loop(ctx, p.clock, p.ledger.reviewBell, p.reviewNodes)
	go deadline.Loop(ctx, p.clock, p.ledger.wakeBell, p.wakeAndMove)
	if p.lease.Wait(ctx) == nil {
		p.reporter.lead()
	}
}

func (p *plugin) start() {
	p.tracker.Start()
	close(p.synced)
}

// Name implements the framework's Plugin.
func (*plugin) Name() string { return Name }
