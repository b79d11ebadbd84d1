package main

import (
	"context"
	"fmt"
	"time"

	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"sigs.k8s.io/cluster-autoscaler/pkg/clusterstate"
	"sigs.k8s.io/cluster-autoscaler/pkg/config"
	cacontext "sigs.k8s.io/cluster-autoscaler/pkg/context"
	"sigs.k8s.io/cluster-autoscaler/pkg/core/podlistprocessor"
	"sigs.k8s.io/cluster-autoscaler/pkg/core/scaledown"
	"sigs.k8s.io/cluster-autoscaler/pkg/core/scaledown/deletiontracker"
	"sigs.k8s.io/cluster-autoscaler/pkg/core/scaledown/pdb"
	"sigs.k8s.io/cluster-autoscaler/pkg/core/scaledown/unremovable"
	"sigs.k8s.io/cluster-autoscaler/pkg/core/scaleup/orchestrator"
	coreutils "sigs.k8s.io/cluster-autoscaler/pkg/core/utils"
	"sigs.k8s.io/cluster-autoscaler/pkg/debuggingsnapshot"
	"sigs.k8s.io/cluster-autoscaler/pkg/estimator"
	"sigs.k8s.io/cluster-autoscaler/pkg/expander"
	"sigs.k8s.io/cluster-autoscaler/pkg/expander/factory"
	"sigs.k8s.io/cluster-autoscaler/pkg/expander/waste"
	"sigs.k8s.io/cluster-autoscaler/pkg/processors"
	"sigs.k8s.io/cluster-autoscaler/pkg/processors/nodeinfosprovider"
	"sigs.k8s.io/cluster-autoscaler/pkg/processors/scaledowncandidates"
	"sigs.k8s.io/cluster-autoscaler/pkg/processors/scaledowncandidates/emptycandidates"
	"sigs.k8s.io/cluster-autoscaler/pkg/processors/scaledowncandidates/previouscandidates"
	"sigs.k8s.io/cluster-autoscaler/pkg/resourcequotas"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator/clustersnapshot"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator/clustersnapshot/predicate"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator/clustersnapshot/store"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator/drainability/rules"
	draprovider "sigs.k8s.io/cluster-autoscaler/pkg/simulator/dynamicresources/provider"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator/framework"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator/options"
	"sigs.k8s.io/cluster-autoscaler/pkg/simulator/scheduling"
	"sigs.k8s.io/cluster-autoscaler/pkg/utils/backoff"
	"sigs.k8s.io/cluster-autoscaler/pkg/utils/taints"
)

// autoscaler holds CA's parts, and what one loop leaves for the next.
type autoscaler struct {
	settings      settings
	cloud         *cloud
	ca            *cacontext.AutoscalingContext
	processors    *processors.AutoscalingProcessors
	state         *clusterstate.ClusterStateRegistry
	taintConfig   taints.TaintConfig
	orchestrator  *orchestrator.ScaleUpOrchestrator
	deleteOptions options.NodeDeleteOptions
	simulator     *simulator.RemovalSimulator
	deletions     *deletiontracker.NodeDeletionTracker
	unremovable   *unremovable.Nodes
	unneededSince map[string]time.Time
}

// newAutoscaler puts CA's parts together, and waits for their informers.
func newAutoscaler(ctx context.Context, s settings, client kubernetes.Interface) (*autoscaler, error) {
	opts := s.options()
	informerFactory := informers.NewSharedInformerFactory(client, 0)
	clients := cacontext.NewAutoscalingKubeClients(ctx, opts, client, informerFactory)
	handle, err := framework.NewHandle(ctx, informerFactory, nil, opts.DynamicResourceAllocationEnabled, opts.CSINodeAwareSchedulingEnabled)
	if err != nil {
		return nil, fmt.Errorf("creating the scheduler framework: %w", err)
	}
	snapshot := predicate.NewPredicateSnapshot(store.NewDeltaSnapshotStore(), handle,
		opts.DynamicResourceAllocationEnabled, opts.PredicateParallelism, opts.CSINodeAwareSchedulingEnabled, opts.SchedulerVerbosityOffset)
	provider := &cloud{client: client, bootTime: s.bootTime, groups: map[string]*group{}}
	procs := newProcessors(opts, snapshot)
	templates := nodeinfosprovider.NewTemplateNodeInfoRegistry(procs.TemplateNodeInfoProvider)

	groupBackoff := backoff.NewIdBasedExponentialBackoff(opts.InitialNodeGroupBackoffDuration, opts.MaxNodeGroupBackoffDuration, opts.NodeGroupBackoffResetTimeout)
	state := clusterstate.NewNotifiedClusterStateRegistry(provider, clients.LogRecorder, groupBackoff, procs.NodeGroupConfigProcessor, templates,
		clusterstate.WithScaleStateNotifier(procs.ScaleStateNotifier),
		clusterstate.WithConfig(clusterstate.ClusterStateRegistryConfig{
			MaxTotalUnreadyPercentage: opts.MaxTotalUnreadyPercentage,
			OkTotalUnreadyCount:       opts.OkTotalUnreadyCount,
		}))
	procs.ScaleDownCandidatesNotifier.Register(state)

	deletions := deletiontracker.NewNodeDeletionTracker(0)
	deleteOptions := options.NewNodeDeleteOptions(opts)
	a := &autoscaler{
		settings: s,
		cloud:    provider,
		ca: &cacontext.AutoscalingContext{
			AutoscalingOptions:       opts,
			AutoscalingKubeClients:   *clients,
			CloudProvider:            provider,
			FrameworkHandle:          handle,
			ClusterSnapshot:          snapshot,
			ClusterStateRegistry:     state,
			TemplateNodeInfoRegistry: templates,
			DraProvider:              draprovider.NewProviderFromInformers(informerFactory),
			DebuggingSnapshotter:     debuggingsnapshot.NewDebuggingSnapshotter(false),
			RemainingPdbTracker:      pdb.NewBasicRemainingPdbTracker(),
			ScaleDownActuator:        statusOnlyActuator{deletions: deletions, snapshot: snapshot},
		},
		processors:    procs,
		state:         state,
		taintConfig:   taints.NewTaintConfig(opts),
		orchestrator:  orchestrator.New(),
		deleteOptions: deleteOptions,
		simulator:     simulator.NewRemovalSimulator(clients.ListerRegistry, snapshot, deleteOptions, rules.Default(deleteOptions), true),
		deletions:     deletions,
		unremovable:   unremovable.NewNodes(),
	}
	if err := a.initScaleUp(); err != nil {
		return nil, err
	}

	informerFactory.Start(ctx.Done())
	for kind, synced := range informerFactory.WaitForCacheSync(ctx.Done()) {
		if !synced {
			return nil, fmt.Errorf("the informer of %v did not sync", kind)
		}
	}
	return a, nil
}

// newProcessors returns the processors of CA's binary with --scale-down-delay-type-local.
func newProcessors(opts config.AutoscalingOptions, snapshot clustersnapshot.ClusterSnapshot) *processors.AutoscalingProcessors {
	procs := processors.DefaultProcessors(opts)
	procs.PodListProcessor = podlistprocessor.NewDefaultPodListProcessor(scheduling.ScheduleAnywhere)
	// By default CA remembers a group's last real node for good, and would miss a changed template.
	var templateCacheTTL time.Duration
	procs.TemplateNodeInfoProvider = nodeinfosprovider.NewDefaultTemplateNodeInfoProvider(&templateCacheTTL, opts.ForceDaemonSets)

	deleteOptions := options.NewNodeDeleteOptions(opts)
	emptyFirst := emptycandidates.NewEmptySortingProcessor(emptycandidates.NewNodeInfoGetter(snapshot), deleteOptions, rules.Default(deleteOptions))
	previousFirst := previouscandidates.NewPreviousCandidates()
	procs.ScaleDownCandidatesNotifier.Register(previousFirst)
	delay := scaledowncandidates.NewScaleDownCandidatesDelayProcessor()
	procs.ScaleStateNotifier.Register(delay)

	candidates := scaledowncandidates.NewCombinedScaleDownCandidatesProcessor()
	candidates.Register(scaledowncandidates.NewScaleDownCandidatesSortingProcessor([]scaledowncandidates.CandidatesComparer{emptyFirst, previousFirst}))
	candidates.Register(delay)
	procs.ScaleDownNodeProcessor = candidates
	return procs
}

// initScaleUp gives the orchestrator CA's default estimator and expander.
func (a *autoscaler) initScaleUp() error {
	limiter := estimator.NewThresholdBasedEstimationLimiter([]estimator.Threshold{
		estimator.NewStaticThreshold(a.ca.MaxNodesPerScaleUp, a.ca.MaxNodeGroupBinpackingDuration),
		estimator.NewSngCapacityThreshold(),
		estimator.NewClusterCapacityThreshold(),
	})
	newEstimator, err := estimator.NewEstimatorBuilder(estimator.BinpackingEstimatorName, limiter, estimator.NewDecreasingPodOrderer(), nil, false)
	if err != nil {
		return fmt.Errorf("creating the estimator: %w", err)
	}
	expanders := factory.NewFactory()
	expanders.RegisterFilter(expander.LeastWasteExpanderName, waste.NewFilter)
	a.ca.ExpanderStrategy, err = expanders.Build([]string{expander.LeastWasteExpanderName})
	if err != nil {
		return fmt.Errorf("creating the expander: %w", err)
	}
	quotas := resourcequotas.NewTrackerFactory(resourcequotas.TrackerOptions{
		CustomResourcesProcessor: a.processors.CustomResourcesProcessor,
		QuotaProvider:            resourcequotas.NewCloudQuotasProvider(a.cloud),
		NodeFilter:               coreutils.VirtualKubeletNodeFilter{},
	})
	a.orchestrator.Initialize(a.ca, a.processors, a.state, newEstimator, a.taintConfig, quotas)
	return nil
}

// statusOnlyActuator tells CA's pod list processor which nodes are being drained.
// CA's packages call no other method of the embedded interface, which is nil.
type statusOnlyActuator struct {
	scaledown.Actuator
	deletions *deletiontracker.NodeDeletionTracker
	snapshot  clustersnapshot.ClusterSnapshot
}

// CheckStatus lists the drained nodes that still exist. The processor panics on one that is gone.
func (s statusOnlyActuator) CheckStatus() scaledown.ActuationStatus {
	existing := deletiontracker.NewNodeDeletionTracker(0)
	_, draining := s.deletions.DeletionsInProgress()
	for _, name := range draining {
		if _, err := s.snapshot.GetNodeInfo(name); err == nil {
			existing.StartDeletionWithDrain("", name)
		}
	}
	return existing
}
