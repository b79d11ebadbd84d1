package main

import (
	"flag"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/cluster-autoscaler/pkg/config"
	"sigs.k8s.io/cluster-autoscaler/pkg/utils/scheduler"
)

const defaultProvisionTime = 15 * time.Minute

// settings holds the flags.
type settings struct {
	kubeconfig     string
	schedulers     string
	scanInterval   time.Duration
	unneededTime   time.Duration
	unreadyTime    time.Duration
	recheckTimeout time.Duration
	delayAfterAdd  time.Duration
	provisionTime  time.Duration
	bootTime       time.Duration
}

func (s *settings) addFlags(flags *flag.FlagSet) {
	flags.StringVar(&s.kubeconfig, "kubeconfig", "", "path of the cluster's kubeconfig (required)")
	flags.StringVar(&s.schedulers, "allowed-scheduler-names", "", "comma-separated schedulers whose pods count; empty means all")
	flags.DurationVar(&s.scanInterval, "scan-interval", config.DefaultScanInterval, "pause between two loops")
	flags.DurationVar(&s.unneededTime, "scale-down-unneeded-time", config.DefaultScaleDownUnneededTime, "how long a ready node is unneeded before it is removed")
	flags.DurationVar(&s.unreadyTime, "scale-down-unready-time", config.DefaultScaleDownUnreadyTime, "how long an unready node is unneeded before it is removed")
	flags.DurationVar(&s.recheckTimeout, "unremovable-node-recheck-timeout", 5*time.Minute, "how long until a node that could not be drained is considered again")
	flags.DurationVar(&s.delayAfterAdd, "scale-down-delay-after-add", 10*time.Minute, "how long a group does not shrink after its own scale-up")
	flags.DurationVar(&s.provisionTime, "max-node-provision-time", defaultProvisionTime, "how long a new node may take to become ready; timers without a flag are scaled with it")
	flags.DurationVar(&s.bootTime, "boot-time", 2*time.Second, "time from a launch until the Node is created")
}

// scaled shortens one of CA's timers by the same factor as --max-node-provision-time.
func (s *settings) scaled(d time.Duration) time.Duration {
	return time.Duration(float64(d) * s.provisionTime.Seconds() / defaultProvisionTime.Seconds())
}

// options returns CA's defaults with the flags applied. CSINodeAwareSchedulingEnabled
// stays off, because with it one node without a CSINode fails the whole loop.
func (s *settings) options() config.AutoscalingOptions {
	schedulers := strings.FieldsFunc(s.schedulers, func(r rune) bool { return r == ',' })
	return config.AutoscalingOptions{
		NodeGroupDefaults: config.NodeGroupAutoscalingOptions{
			ScaleDownUtilizationThreshold:    config.DefaultScaleDownUtilizationThreshold,
			ScaleDownGpuUtilizationThreshold: config.DefaultScaleDownGpuUtilizationThreshold,
			ScaleDownUnneededTime:            s.unneededTime,
			ScaleDownUnreadyTime:             s.unreadyTime,
			MaxNodeProvisionTime:             s.provisionTime,
			MaxNodeStartupTime:               s.provisionTime,
		},
		AllowedSchedulers:                scheduler.SchedulersMap(schedulers),
		ExpendablePodsPriorityCutoff:     -10,
		OkTotalUnreadyCount:              3,
		MaxTotalUnreadyPercentage:        45,
		DynamicResourceAllocationEnabled: true,
		PredicateParallelism:             4,
		ConfigNamespace:                  metav1.NamespaceSystem,
		WriteStatusConfigMap:             true,
		StatusConfigMapName:              "cluster-autoscaler-status",

		ScaleUpFromZero:                 true,
		MaxNodesPerScaleUp:              1000,
		MaxBinpackingTime:               5 * time.Minute,
		MaxNodeGroupBinpackingDuration:  10 * time.Second,
		InitialNodeGroupBackoffDuration: s.scaled(5 * time.Minute),
		MaxNodeGroupBackoffDuration:     s.scaled(30 * time.Minute),
		NodeGroupBackoffResetTimeout:    s.scaled(3 * time.Hour),

		ScaleDownDelayTypeLocal:           true,
		ScaleDownDelayAfterAdd:            s.delayAfterAdd,
		ScaleDownDelayAfterFailure:        s.scaled(config.DefaultScaleDownDelayAfterFailure),
		UnremovableNodeRecheckTimeout:     s.recheckTimeout,
		SkipNodesWithSystemPods:           true,
		SkipNodesWithLocalStorage:         true,
		SkipNodesWithCustomControllerPods: true,
		BspDisruptionTimeout:              s.scaled(time.Hour),
		MaxScaleDownParallelism:           10,
		MaxDrainParallelism:               1,
		CordonNodeBeforeTerminate:         true,
		DaemonSetEvictionForOccupiedNodes: true,
		NodeDeleteDelayAfterTaint:         s.scaled(5 * time.Second),
		MaxPodEvictionTime:                s.scaled(2 * time.Minute),
	}
}
