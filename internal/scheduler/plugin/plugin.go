// Package plugin has the extension points of AgentReadiness, in a file for each step of a pod's way.
// docs/design.md follows a pod through them.
package plugin

import (
	"context"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/utils/clock"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/needs"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/scheduler/prepull"
	"github.com/daemongate/daemongate/internal/scheduler/report"
	"github.com/daemongate/daemongate/internal/scheduler/waiting"
)

// Name is the plugin's name in a KubeSchedulerConfiguration.
const Name = config.PluginName

// Plugin is AgentReadiness for one profile.
type Plugin struct {
	kube.AlwaysPreBind
	*shared

	handle        kube.Handle
	host          Host
	isLastPreBind func() bool
	// synced is closed once the tracker has judged every node.
	synced chan struct{}

	profile  *waiting.Profile
	policy   *policy.Policy
	resolver *needs.Resolver
	tracker  *readiness.Tracker
	reporter *report.Reporter
	verdicts verdicts
}

var _ kube.WholePlugin = (*Plugin)(nil)

// New builds the plugin for one profile. It works until ctx ends.
func (host Host) New(ctx context.Context, args runtime.Object, handle kube.Handle) (kube.Plugin, error) {
	compiled, err := loadArgs(args)
	if err != nil {
		return nil, err
	}
	factory, logger := handle.SharedInformerFactory(), klog.FromContext(ctx).WithName(Name)
	p := &Plugin{handle: handle, host: host, synced: make(chan struct{}), policy: compiled}
	p.isLastPreBind = sync.OnceValue(func() bool { return isLastPreBind(handle) })
	if p.shared, err = sharedBy(ctx, handle, host); err != nil {
		return nil, err
	}
	p.tracker = readiness.NewTracker(compiled, clock.RealClock{}, p)
	host.Overrides.Subscribe(p.tracker.SetOverrides)
	resolver := needs.Resolver{Policy: compiled, Listers: p.caches.Listers, Agents: p.tracker, EnforcedOnly: true}
	p.resolver = resolver.WithMemo()
	p.reporter = report.New(compiled, p.tracker, p.caches.DaemonSets, handle.EventRecorder(), logger)
	p.profile = &waiting.Profile{Policy: compiled, Caches: p.caches, Tracker: p.tracker, Resolver: p.resolver, Reporter: p.reporter}
	if profile, named := handle.(interface{ ProfileName() string }); named {
		p.profile.Name = profile.ProfileName()
		compiled.OnlyScheduler = p.profile.Name == corev1.DefaultSchedulerName
		host.Publisher.Add(p.profile.Name, report.ViewSource{Policy: compiled, Tracker: p.tracker, Synced: p.synced})
	}
	p.profiles[p.profile.Name] = p.profile
	p.names.Insert(p.profile.Name)

	synced, err := kube.Subscribe(append(p.tracker.Subscriptions(factory), p.tracker.ServiceSubscription(factory))...)
	if err != nil {
		return nil, fmt.Errorf("watching the cluster: %w", err)
	}
	classesSynced, err := p.tracker.WatchRuntimeClasses(ctx, handle.ClientSet())
	if err != nil {
		return nil, fmt.Errorf("watching RuntimeClasses: %w", err)
	}
	if utilfeature.DefaultFeatureGate.Enabled(features.NominatedNodeNameForExpectation) && compiled.HoldTimeout > 0 && !compiled.Audit {
		logger.Info("Warning: the feature gate NominatedNodeNameForExpectation is on. Held pods get a nominatedNodeName, " +
			"so Karpenter ignores them and may delete their node as empty. Turn the gate off, or set holdTimeout to 0s")
	}
	for _, warning := range compiled.Warnings {
		logger.Info("Warning: " + warning)
	}
	prepuller, err := p.newPrepuller(logger)
	if err != nil {
		return nil, err
	}
	go p.run(ctx, append(synced, classesSynced, host.Overrides.HasSynced), prepuller)
	return p, nil
}

// newPrepuller returns nil where prepull is off.
func (p *Plugin) newPrepuller(logger klog.Logger) (*prepull.Prepuller, error) {
	if p.policy.PrepullNamespace == "" {
		return nil, nil
	}
	client, err := kubernetes.NewForConfig(p.handle.KubeConfig())
	return &prepull.Prepuller{
		Profile: p.profile, Board: p.board, Recorder: p.handle.EventRecorder(), Logger: logger, Client: client,
	}, err
}

func loadArgs(args runtime.Object) (*policy.Policy, error) {
	if args == nil {
		args = &runtime.Unknown{}
	}
	if undecoded, ok := args.(*runtime.Unknown); ok {
		return policy.Load(undecoded.Raw, field.NewPath("args"))
	}
	return nil, fmt.Errorf("args have type %T: %s decodes them itself, so do not add them to the scheduler's scheme", args, Name)
}

func (p *Plugin) run(ctx context.Context, synced []cache.InformerSynced, prepuller *prepull.Prepuller) {
	// The scheduler waits for its own handlers only.
	if !cache.WaitForCacheSync(ctx.Done(), synced...) {
		return
	}
	p.tracker.Start()
	close(p.synced)
	go p.tracker.Run(ctx)
	if p.host.Lease.Wait(ctx) != nil {
		return
	}
	p.reporter.Lead(ctx, p.caches.Nodes, func() (int, int) { return p.board.Count(p.profile) }, func() [][]report.Wait { return p.board.Waits(p.profile) })
	if prepuller != nil {
		prepuller.Run(ctx, p.host.Lease)
	}
}

// Name implements the framework's Plugin.
func (*Plugin) Name() string { return Name }
