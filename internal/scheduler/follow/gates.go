package follow

import (
	"context"
	"regexp"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apiversion "k8s.io/apimachinery/pkg/version"
	"k8s.io/component-base/featuregate"
)

// podFeature is a feature gate that changes where a pod may go, and that the API server has too.
// The names are text, since the build on Kubernetes 1.34 lacks some.
type podFeature struct {
	name string
	// api is the path of a resource that the scheduler watches once the gate is on. If it cannot be listed, the scheduler never starts.
	api string
	// assumedFrom is the minor version from which the gate counts as on, where the server does not say.
	assumedFrom uint
}

// podFeatures lists each gate after the gates that it depends on.
var podFeatures = []podFeature{
	// The API server admits no pod that uses these unless they are on, so it does no harm to assume them.
	{name: "TaintTolerationComparisonOperators", assumedFrom: 35},
	{name: "GenericWorkload", api: "/apis/scheduling.k8s.io/v1beta1/podgroups", assumedFrom: 37},

	{name: "TopologyAwareWorkloadScheduling"},
	{name: "PodGroupPreemptionPolicy"},
	{name: "CompositePodGroup", api: "/apis/scheduling.k8s.io/v1alpha3/compositepodgroups"},
	{name: "NodeDeclaredFeatures"},
	{name: "InPlacePodLevelResourcesVerticalScaling"},
	{name: "InPlacePodVerticalScalingSchedulerPreemption", assumedFrom: 38},
	{name: "VolumeLimitScaling"},
	{name: "DRAConsumableCapacity"},
	{name: "DRAPartitionableDevices"},
	{name: "DRADeviceBindingConditions"},
	{name: "DRADeviceTaints"},
	{name: "DRADeviceTaintRules", api: "/apis/resource.k8s.io/v1/devicetaintrules"},
	{name: "DRAExtendedResource"},
	{name: "DRAListTypeAttributes", assumedFrom: 38},
	{name: "DRAOptionalNodeOperations", assumedFrom: 38},
	{name: "DRADerivedAttributes"},
	{name: "DRADeviceCompatibilityGroups"},
	{name: "DRANodeAllocatableResources"},
	{name: "DRAWorkloadResourceClaims"},
}

// gatesToFollow returns the gates that are on in the cluster, that would be off here, and that can be turned on.
func (c *Cluster) gatesToFollow(ctx context.Context, info *apiversion.Info) (names []string, _ error) {
	server, err := servedVersion(info)
	if err != nil {
		return nil, err
	}
	reported, err := c.reportedGates(ctx)
	if err != nil {
		return nil, err
	}
	trial := c.defaults
	for _, gate := range podFeatures {
		on, isReported := reported[gate.name]
		if !isReported {
			on = gate.assumedFrom > 0 && server.Minor() >= gate.assumedFrom
		}
		if !on || isOn(trial, gate.name) || trial.ExplicitlySet(featuregate.Feature(gate.name)) {
			continue
		}
		// This fails for a gate that this build or the emulated version lacks, or whose dependency is off.
		next := trial.DeepCopy()
		if next.SetFromMap(map[string]bool{gate.name: true}) != nil {
			continue
		}
		if usable, err := c.canList(ctx, gate.api); err != nil {
			return nil, err
		} else if usable {
			trial, names = next, append(names, gate.name)
		}
	}
	return names, nil
}

func isOn(gates featuregate.MutableVersionedFeatureGate, name string) bool {
	_, known := gates.GetAll()[featuregate.Feature(name)]
	return known && gates.Enabled(featuregate.Feature(name))
}

// featureEnabled matches a gate in the API server's metrics. It starts with a literal and not with ^, which makes the search faster.
var featureEnabled = regexp.MustCompile(`(?m)\nkubernetes_feature_enabled\{name="(\w+)",[^}]*\} ([01])$`)

// reportedGates returns the feature gates in the API server's metrics, or nil if we may not read those.
func (c *Cluster) reportedGates(ctx context.Context) (map[string]bool, error) {
	text, err := c.client.Discovery().RESTClient().Get().AbsPath("/metrics").SetHeader("Accept", "text/plain").DoRaw(ctx)
	if isOutOfReach(err) {
		return nil, nil
	}
	reported := map[string]bool{}
	for _, series := range featureEnabled.FindAllSubmatch(text, -1) {
		reported[string(series[1])] = string(series[2]) == "1"
	}
	return reported, err
}

func (c *Cluster) canList(ctx context.Context, path string) (bool, error) {
	if path == "" {
		return true, nil
	}
	_, err := c.client.Discovery().RESTClient().Get().AbsPath(path).Param("limit", "1").DoRaw(ctx)
	if isOutOfReach(err) {
		return false, nil
	}
	return err == nil, err
}

func isOutOfReach(err error) bool { return apierrors.IsForbidden(err) || apierrors.IsNotFound(err) }
