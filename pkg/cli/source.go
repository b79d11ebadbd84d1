package cli

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/daemongate/daemongate/pkg/apis/config"
	"github.com/daemongate/daemongate/pkg/configfile"
	"github.com/daemongate/daemongate/pkg/policy"
	"github.com/daemongate/daemongate/pkg/survey"
)

const configMapName, configMapKey = "daemongate", "config.yaml"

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
		file, err := configfile.Read(a.configPath)
		return &source{file, origin{Source: "file"}}, err
	}
	where := "ConfigMap " + a.systemNamespace + "/" + configMapName
	installed, err := a.client.CoreV1().ConfigMaps(a.systemNamespace).Get(ctx, configMapName, metav1.GetOptions{})
	var why string
	switch {
	case err == nil:
		file, err := configfile.Parse([]byte(installed.Data[configMapKey]))
		if err != nil {
			return nil, fmt.Errorf("%s in %s: %w; mend it, or name another with --config", configMapKey, where, err)
		}
		return &source{file, origin{Source: "installed"}}, nil
	case apierrors.IsNotFound(err):
		why = "there is no " + where
	case apierrors.IsForbidden(err):
		why = "you may not read " + where
	default:
		return nil, err
	}
	file, err := configfile.Default()
	return &source{file, origin{"detected", []string{why + ", so the presets are detected; --config names a configuration"}}}, err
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
