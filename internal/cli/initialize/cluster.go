package initialize

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/daemongate/daemongate/internal/cli/preflight"
	"github.com/daemongate/daemongate/internal/cli/session"
	"github.com/daemongate/daemongate/internal/config/configfile"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/policy/gaps"
)

// cluster is all that the values depend on.
type cluster struct {
	preflight.Facts
	version, platform string
	// defaults is the policy of a default install. detected names those of its agents that have a DaemonSet in this cluster.
	defaults *policy.Policy
	detected []string
	gaps     []gaps.Gap
}

func readCluster(ctx context.Context, sess *session.Session, namedTaints []string) (*cluster, error) {
	for _, given := range namedTaints {
		if key, _, _ := strings.Cut(given, "="); !isTaintKey(key) {
			return nil, fmt.Errorf("--taint %q: give KEY or KEY=AGENT, without the taint's value and effect", given)
		}
	}
	if err := sess.Connect(); err != nil {
		return nil, err
	}
	file, err := configfile.Default()
	if err != nil {
		return nil, err
	}
	c := &cluster{defaults: file.Profiles[0].Policy}
	seen, err := sess.Survey(ctx, c.defaults)
	if err != nil {
		return nil, err
	}
	if hidden := seen.Gaps(); len(hidden) > 0 {
		return nil, errors.New(hidden[0] + ", so the values could miss an agent; run init with the rights that you will install with")
	}
	facts, err := preflight.Discover(ctx, preflight.Input{Client: sess.Client, Cluster: seen, Config: file, NamedTaints: namedTaints})
	if err != nil {
		return nil, err
	}
	c.Facts, c.gaps = *facts, gaps.Find(c.defaults, seen.Resolver.DaemonSets, seen.Tracker)
	for i, summary := range seen.Tracker.Summaries() {
		if summary.Installed && len(summary.DaemonSets) > 0 {
			c.detected = append(c.detected, c.defaults.Agents[i].Name)
		}
	}
	server, err := sess.Client.Discovery().ServerVersion()
	if err != nil {
		return nil, err
	}
	groups, err := sess.Client.Discovery().ServerGroups()
	if err != nil {
		return nil, err
	}
	c.version, c.platform = server.GitVersion, platformOf(server.GitVersion, metav1.ExtractGroupVersions(groups))
	return c, nil
}

// platformOf decides as the chart's template "daemongate.platform" does.
func platformOf(version string, apis []string) string {
	switch {
	case slices.Contains(apis, "security.openshift.io/v1"):
		return "OpenShift"
	case strings.Contains(version, "gke") || slices.Contains(apis, "networking.gke.io/v1") || slices.Contains(apis, "nodemanagement.gke.io/v1alpha1"):
		return "GKE"
	}
	return "Other"
}

func isTaintKey(key string) bool { return len(validation.IsQualifiedName(key)) == 0 }
