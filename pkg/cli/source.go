package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/internal/accepted"
	"github.com/daemongate/daemongate/internal/leaderview"
	"github.com/daemongate/daemongate/internal/yamlfile"
	"github.com/daemongate/daemongate/pkg/apis/config"
	"github.com/daemongate/daemongate/pkg/cli/internal/chartvalues"
	"github.com/daemongate/daemongate/pkg/configfile"
	"github.com/daemongate/daemongate/pkg/policy"
	"github.com/daemongate/daemongate/pkg/survey"
)

const (
	// chartName is that of the chart's ConfigMap, and of its ClusterRoleBinding.
	chartName        = "daemongate"
	defaultNamespace = "daemongate-system"
	installed        = "installed"
)

// origin opens every report on a cluster.
type origin struct {
	// Source is "installed", "file" or "detected".
	Source string `json:"source"`
	// Warnings say what could not be known.
	Warnings []string `json:"warnings"`
}

func (o *origin) warnings() []string { return o.Warnings }

// source is the configuration that a report goes by.
type source struct {
	*configfile.File
	origin
	// outdated says that the ConfigMap has another configuration, which has not taken effect.
	outdated bool
}

// open connects, and finds the configuration.
func (a *app) open(ctx context.Context) (*source, error) {
	if err := a.connect(); err != nil {
		return nil, err
	}
	s, err := a.findConfig(ctx)
	if err == nil && len(s.Profiles) == 0 {
		return nil, fmt.Errorf("no profile in the configuration enables %s; name another with --config", config.PluginName)
	}
	return s, err
}

func (a *app) findConfig(ctx context.Context) (*source, error) {
	if a.configPath != "" {
		file, err := readConfig(a.configPath)
		if a.systemNamespace == "" {
			// The Lease is there.
			_, _ = a.findConfigMap(ctx)
		}
		return &source{File: file, origin: origin{Source: "file"}}, err
	}
	configMap, err := a.findConfigMap(ctx)
	where := "ConfigMap " + a.systemNamespace + "/" + chartName
	var why string
	switch {
	case err == nil:
		return a.runningConfig(ctx, []byte(configMap.Data[chartvalues.ConfigKey]), where)
	case apierrors.IsNotFound(err):
		why = "there is no " + where
	case apierrors.IsForbidden(err):
		why = "you may not read " + where
	default:
		return nil, err
	}
	file, err := configfile.Default()
	return &source{File: file, origin: origin{"detected", []string{why + ", so the presets are detected; --config names a configuration"}}}, err
}

// runningConfig returns the configuration that the leader has recorded, or else the one in the chart's ConfigMap.
func (a *app) runningConfig(ctx context.Context, text []byte, where string) (*source, error) {
	file, fault := configfile.Parse(text)
	if status, err := a.client.CoreV1().ConfigMaps(a.systemNamespace).Get(ctx, leaderview.Name(chartName), metav1.GetOptions{}); err == nil {
		record, view := accepted.RecordIn(status), leaderview.In(status)
		if record != nil && !record.Is(text) && (fault != nil || (view != nil && view.Leader == record.Leader)) {
			why := cmp.Or(accepted.RejectionIn(status, text), "the replicas have not restarted yet")
			if fault != nil {
				why = fault.Error()
			}
			warning := where + " has not taken effect, so this goes by the configuration that is running: " + strings.ReplaceAll(why, "\n", "; ")
			if running, err := configfile.Parse(record.Config); err == nil {
				return &source{running, origin{installed, []string{warning}}, true}, nil
			}
		}
	}
	if fault != nil {
		return nil, fmt.Errorf("%s in %s: %w; mend it, or name another with --config", chartvalues.ConfigKey, where, fault)
	}
	return &source{File: file, origin: origin{Source: installed}}, nil
}

func readConfig(path string) (*configfile.File, error) {
	data, err := yamlfile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("reading the configuration: %w", err)
	}
	file, err := parseConfig(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return file, nil
}

// parseConfig also takes the chart's values, or its ConfigMap.
func parseConfig(data []byte) (*configfile.File, error) {
	data, err := chartvalues.Configuration(data)
	if err != nil {
		return nil, yamlfile.Brief(err)
	}
	return configfile.Parse(data)
}

// findConfigMap settles systemNamespace too.
func (a *app) findConfigMap(ctx context.Context) (*corev1.ConfigMap, error) {
	if a.systemNamespace == "" {
		a.systemNamespace = a.findNamespace(ctx)
	}
	return a.client.CoreV1().ConfigMaps(a.systemNamespace).Get(ctx, chartName, metav1.GetOptions{})
}

// findNamespace asks the ClusterRoleBinding first, which no tenant can imitate.
func (a *app) findNamespace(ctx context.Context) string {
	binding, err := a.client.RbacV1().ClusterRoleBindings().Get(ctx, chartName, metav1.GetOptions{})
	if err == nil && len(binding.Subjects) > 0 {
		return cmp.Or(binding.Subjects[0].Namespace, defaultNamespace)
	}
	if apierrors.IsForbidden(err) {
		found, err := a.client.CoreV1().ConfigMaps("").List(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + chartName, LabelSelector: "app.kubernetes.io/name=" + chartName})
		if err == nil && len(found.Items) == 1 {
			return found.Items[0].Namespace
		}
	}
	return defaultNamespace
}

// nameOf returns the schedulerName of one of its policies.
func (s *source) nameOf(p *policy.Policy) string {
	return s.Profiles[slices.IndexFunc(s.Profiles, func(profile configfile.Profile) bool { return profile.Policy == p })].SchedulerName
}

// profile returns the policy of a schedulerName if it is gated, or else our main one.
func (s *source) profile(schedulerName string) (p *policy.Policy, gated bool) {
	for _, name := range []string{schedulerName, config.SchedulerName} {
		if i := slices.IndexFunc(s.Profiles, func(p configfile.Profile) bool { return p.SchedulerName == name }); i >= 0 {
			return s.Profiles[i].Policy, name == schedulerName
		}
	}
	return s.Profiles[0].Policy, false
}

// originWith adds what a finished survey could not read.
func (s *source) originWith(cluster *survey.Survey) origin {
	return origin{s.Source, append(append([]string{}, s.Warnings...), cluster.Gaps()...)}
}

func (a *app) survey(ctx context.Context, p *policy.Policy) (*survey.Survey, error) {
	return survey.Begin(ctx, survey.Options{Client: a.client, Policy: p, Namespace: a.namespace, Progress: a.progress.show})
}
