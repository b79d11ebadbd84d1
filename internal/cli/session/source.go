package session

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/config/chartvalues"
	"github.com/daemongate/daemongate/internal/config/configfile"
	"github.com/daemongate/daemongate/internal/config/yamlfile"
	"github.com/daemongate/daemongate/internal/install/accepted"
	"github.com/daemongate/daemongate/internal/install/leaderview"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/survey"
)

const (
	// chartName is the name of the chart's ConfigMap, and of its ClusterRoleBinding.
	chartName        = "daemongate"
	defaultNamespace = "daemongate-system"
	installed        = "installed"
)

// Origin is the start of every report on a cluster: where its configuration came from, and any warnings.
type Origin struct {
	// Source is "installed", "file" or "detected".
	Source string `json:"source"`
	// Warnings say what could not be known.
	Warnings []string `json:"warnings"`
}

// WarningLines implements output.Report.
func (o *Origin) WarningLines() []string { return o.Warnings }

// Source is the configuration that a report goes by.
type Source struct {
	*configfile.File
	Origin
	// Outdated says that the ConfigMap has another configuration, which has not taken effect.
	Outdated bool
}

// Open connects, and finds the configuration.
func (sess *Session) Open(ctx context.Context) (*Source, error) {
	if err := sess.Connect(); err != nil {
		return nil, err
	}
	s, err := sess.findConfig(ctx)
	if err == nil && len(s.Profiles) == 0 {
		return nil, fmt.Errorf("no profile in the configuration enables %s; name another with --config", config.PluginName)
	}
	return s, err
}

func (sess *Session) findConfig(ctx context.Context) (*Source, error) {
	if sess.ConfigPath != "" {
		file, err := readConfig(sess.ConfigPath)
		if sess.SystemNamespace == "" {
			// This sets SystemNamespace, which is where the Lease is.
			_, _ = sess.FindConfigMap(ctx)
		}
		return &Source{File: file, Origin: Origin{Source: "file"}}, err
	}
	configMap, err := sess.FindConfigMap(ctx)
	where := "ConfigMap " + sess.SystemNamespace + "/" + chartName
	var why string
	switch {
	case err == nil:
		return sess.runningConfig(ctx, []byte(configMap.Data[chartvalues.ConfigKey]), where)
	case apierrors.IsNotFound(err):
		why = "there is no " + where
	case apierrors.IsForbidden(err):
		why = "you may not read " + where
	default:
		return nil, err
	}
	file, err := configfile.Default()
	return &Source{File: file, Origin: Origin{"detected", []string{why + ", so the presets are detected; --config names a configuration"}}}, err
}

// runningConfig returns the configuration that the leader has recorded, or else the one in the chart's ConfigMap.
func (sess *Session) runningConfig(ctx context.Context, text []byte, where string) (*Source, error) {
	file, fault := configfile.Parse(text)
	lease := types.NamespacedName{Namespace: sess.SystemNamespace, Name: chartName}
	if fault == nil && file.IsOnlyScheduler() {
		lease = file.Lease()
	}
	if status, err := sess.Client.CoreV1().ConfigMaps(lease.Namespace).Get(ctx, leaderview.Name(lease.Name), metav1.GetOptions{}); err == nil {
		record, view := accepted.RecordIn(status), leaderview.In(status)
		if record != nil && !record.Is(text) && (fault != nil || (view != nil && view.Leader == record.Leader)) {
			why := cmp.Or(accepted.RejectionIn(status, text), "the replicas have not restarted yet")
			if fault != nil {
				why = fault.Error()
			}
			warning := where + " has not taken effect, so this goes by the configuration that is running: " + strings.ReplaceAll(why, "\n", "; ")
			if running, err := configfile.Parse(record.Config); err == nil {
				return &Source{running, Origin{installed, []string{warning}}, true}, nil
			}
		}
	}
	if fault != nil {
		return nil, fmt.Errorf("%s in %s: %w; mend it, or name another with --config", chartvalues.ConfigKey, where, fault)
	}
	return &Source{File: file, Origin: Origin{Source: installed}}, nil
}

func readConfig(path string) (*configfile.File, error) {
	data, err := yamlfile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("reading the configuration: %w", err)
	}
	file, err := ParseConfig(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return file, nil
}

// ParseConfig parses a KubeSchedulerConfiguration, the chart's values or its ConfigMap.
func ParseConfig(data []byte) (*configfile.File, error) {
	data, err := chartvalues.Configuration(data)
	if err != nil {
		return nil, yamlfile.Brief(err)
	}
	return configfile.Parse(data)
}

// FindConfigMap returns the chart's ConfigMap. It sets SystemNamespace, if that is not given.
func (sess *Session) FindConfigMap(ctx context.Context) (*corev1.ConfigMap, error) {
	if sess.SystemNamespace == "" {
		sess.SystemNamespace = sess.findNamespace(ctx)
	}
	return sess.Client.CoreV1().ConfigMaps(sess.SystemNamespace).Get(ctx, chartName, metav1.GetOptions{})
}

// findNamespace returns the namespace that daemongate is installed in. It tries the ClusterRoleBinding first, which no tenant can forge.
func (sess *Session) findNamespace(ctx context.Context) string {
	binding, err := sess.Client.RbacV1().ClusterRoleBindings().Get(ctx, chartName, metav1.GetOptions{})
	if err == nil && len(binding.Subjects) > 0 {
		return cmp.Or(binding.Subjects[0].Namespace, defaultNamespace)
	}
	if apierrors.IsForbidden(err) {
		found, err := sess.Client.CoreV1().ConfigMaps("").List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + chartName, LabelSelector: "app.kubernetes.io/name=" + chartName})
		if err == nil && len(found.Items) == 1 {
			return found.Items[0].Namespace
		}
	}
	return defaultNamespace
}

// Main returns the name of the profile that most pods get.
func (s *Source) Main() string {
	if s.IsOnlyScheduler() {
		return corev1.DefaultSchedulerName
	}
	return config.SchedulerName
}

// NameOf returns the schedulerName of the profile that has this policy. The policy must be one of the Source's.
func (s *Source) NameOf(p *policy.Policy) string {
	return s.Profiles[slices.IndexFunc(s.Profiles, func(profile configfile.Profile) bool { return profile.Policy == p })].SchedulerName
}

// Profile returns the policy of a schedulerName, and whether that is gated. For one that is not, it returns the main profile's policy.
func (s *Source) Profile(schedulerName string) (p *policy.Policy, gated bool) {
	for _, name := range []string{schedulerName, s.Main()} {
		if i := slices.IndexFunc(s.Profiles, func(p configfile.Profile) bool { return p.SchedulerName == name }); i >= 0 {
			return s.Profiles[i].Policy, name == schedulerName
		}
	}
	return s.Profiles[0].Policy, false
}

// OriginWith returns the Origin, with a warning added for each thing that a finished survey could not read.
func (s *Source) OriginWith(cluster *survey.Survey) Origin {
	return Origin{s.Source, append(append([]string{}, s.Warnings...), cluster.Gaps()...)}
}

// IsInstalled reports whether this is the configuration of an installation in the cluster.
func (s *Source) IsInstalled() bool { return s.Source == installed }
