// Package configfile reads a KubeSchedulerConfiguration, for the scheduler and
// the CLI alike, and adds what a second scheduler needs by default.
package configfile

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	componentconfig "k8s.io/component-base/config/v1alpha1"
	configv1 "k8s.io/kube-scheduler/config/v1"
	schedulerconfig "k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/scheme"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/validation"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/config/presets"
	"github.com/daemongate/daemongate/internal/config/yamlfile"
	"github.com/daemongate/daemongate/internal/policy"
)

const (
	kind = "KubeSchedulerConfiguration"
	// DefaultLease is the default name of the Lease. Under the stock name we would compete with the cluster's own scheduler.
	DefaultLease = "daemongate"
	// The stock 50 requests a second would limit how fast pods are bound when a node opens.
	defaultQPS, defaultBurst = 1000, 2000
	// maxProfiles is a limit because each profile compiles the presets, and tracks every node.
	maxProfiles = 64
)

// File is a valid configuration.
type File struct {
	// Scheduler is the parsed file, with our defaults but not yet kube-scheduler's.
	Scheduler configv1.KubeSchedulerConfiguration
	// Profiles are those that enable the plugin.
	Profiles []Profile
	// JSON is the file as it was written, converted to JSON so that its formatting does not matter.
	JSON []byte
}

// Profile is a schedulerName with its compiled args.
type Profile struct {
	SchedulerName string
	Policy        *policy.Policy
}

// Read reads and parses a file.
func Read(path string) (*File, error) {
	data, err := yamlfile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("reading the configuration: %w", err)
	}
	file, err := Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return file, nil
}

// Default returns the configuration of a scheduler that is given none.
func Default() (*File, error) {
	return Parse(fmt.Appendf(nil, "{apiVersion: %s, kind: %s}", config.APIVersion, kind))
}

// Parse decodes and validates a configuration in YAML or JSON.
func Parse(data []byte) (*File, error) {
	file, err := parse(data)
	return file, yamlfile.Brief(err)
}

func parse(data []byte) (*File, error) {
	data, err := yamlfile.ToJSON(data)
	if err != nil {
		return nil, err
	}
	if err := checkAsSchedulerDoes(data); err != nil {
		return nil, err
	}
	file := File{JSON: data}
	if err := json.Unmarshal(data, &file.Scheduler); err != nil {
		return nil, err
	}
	setDefaults(&file.Scheduler)
	if file.Profiles, err = compileProfiles(file.Scheduler.Profiles); err != nil {
		return nil, err
	}
	return &file, nil
}

// LeaderElection returns the leader election settings, with kube-scheduler's defaults filled in.
func (f *File) LeaderElection() componentconfig.LeaderElectionConfiguration {
	election := f.Scheduler.LeaderElection
	componentconfig.RecommendedDefaultLeaderElectionConfiguration(&election)
	return election
}

// Lease returns the name of the election's Lease. The status ConfigMap is beside it.
func (f *File) Lease() types.NamespacedName {
	election := f.Scheduler.LeaderElection
	return types.NamespacedName{Namespace: cmp.Or(election.ResourceNamespace, metav1.NamespaceSystem), Name: election.ResourceName}
}

// IsOnlyScheduler reports whether daemongate stands in kube-scheduler's place.
func (f *File) IsOnlyScheduler() bool {
	return slices.ContainsFunc(f.Profiles, func(p Profile) bool { return p.SchedulerName == corev1.DefaultSchedulerName })
}

func checkAsSchedulerDoes(data []byte) error {
	var meta metav1.TypeMeta
	if err := json.Unmarshal(data, &meta); err != nil || meta.APIVersion != config.APIVersion || meta.Kind != kind {
		return fmt.Errorf("expected apiVersion %s and kind %s, not %q and %q", config.APIVersion, kind, meta.APIVersion, meta.Kind)
	}
	object, _, err := scheme.Codecs.UniversalDecoder().Decode(data, nil, nil)
	if err != nil {
		return err
	}
	decoded, ok := object.(*schedulerconfig.KubeSchedulerConfiguration)
	if !ok {
		return errors.New("not a " + kind)
	}
	if len(decoded.Profiles) > maxProfiles {
		return field.TooMany(field.NewPath("profiles"), len(decoded.Profiles), maxProfiles)
	}
	decoded.APIVersion = meta.APIVersion
	if errs := validation.ValidateKubeSchedulerConfiguration(decoded); errs != nil {
		return errors.Join(errs.Errors()...)
	}
	return nil
}

func setDefaults(c *configv1.KubeSchedulerConfiguration) {
	c.LeaderElection.ResourceName = cmp.Or(c.LeaderElection.ResourceName, DefaultLease)
	c.ClientConnection.QPS = cmp.Or(c.ClientConnection.QPS, defaultQPS)
	c.ClientConnection.Burst = cmp.Or(c.ClientConnection.Burst, defaultBurst)
	if len(c.Profiles) == 0 {
		c.Profiles = []configv1.KubeSchedulerProfile{{
			Plugins: &configv1.Plugins{MultiPoint: configv1.PluginSet{Enabled: []configv1.Plugin{{Name: config.PluginName}}}},
		}}
	}
	if len(c.Profiles) == 1 {
		// The stock default, "default-scheduler", would take the pods of the cluster's own scheduler.
		c.Profiles[0].SchedulerName = cmp.Or(c.Profiles[0].SchedulerName, new(config.SchedulerName))
	}
	for _, profile := range c.Profiles {
		if plugins := profile.Plugins; plugins != nil && lists(plugins.MultiPoint.Enabled, config.PluginName) {
			dropPreEnqueue(&plugins.PreEnqueue)
			runPreBindLast(&plugins.PreBind)
		}
	}
}

// AgentNames returns the names of all profiles' agents, and of the presets that pods may name.
func (f *File) AgentNames() []string {
	names := sets.New(presets.Names()...)
	for _, profile := range f.Profiles {
		names.Insert(profile.Policy.Names(profile.Policy.All())...)
	}
	return sets.List(names)
}
