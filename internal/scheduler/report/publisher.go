package report

import (
	"context"
	"encoding/json"
	"maps"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/klog/v2"

	"github.com/daemongate/daemongate/internal/install/leaderview"
	"github.com/daemongate/daemongate/internal/kube/watches"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/readiness"
	"github.com/daemongate/daemongate/internal/scheduler/leadership"
)

// A change is written within publishInterval, and no more often.
const publishInterval = time.Second

// Publisher writes the view of all profiles. A nil Publisher does nothing.
type Publisher struct {
	sources             map[string]ViewSource
	last                leaderview.View
	failing, hasWritten bool
}

// ViewSource is one profile.
type ViewSource struct {
	Policy  *policy.Policy
	Tracker *readiness.Tracker
	// Synced is closed once the Tracker has judged every node.
	Synced <-chan struct{}
}

// ViewTarget is where a view goes, and whose it is.
type ViewTarget struct {
	ConfigMaps   corev1client.ConfigMapInterface
	Name, Leader string
	// Once are further keys of the ConfigMap. They are written only with the first view.
	Once    map[string]string
	Support leaderview.Support
}

// NewPublisher returns a Publisher with no profiles.
func NewPublisher() *Publisher { return &Publisher{sources: map[string]ViewSource{}} }

// Add makes a profile a part of the view. It must come before Run.
func (p *Publisher) Add(profile string, source ViewSource) {
	if p != nil {
		p.sources[profile] = source
	}
}

// Run publishes while this process leads, until ctx ends.
func (p *Publisher) Run(ctx context.Context, to ViewTarget, lease *leadership.Lease, monitor *watches.Monitor) {
	for _, source := range p.sources {
		select {
		case <-source.Synced:
		case <-ctx.Done():
		}
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if lease.Wait(ctx) != nil {
			return
		}
		// After a routine timeout a watch reconnects within a moment, so wait before reporting it as down.
		moment, cancel := context.WithTimeout(ctx, publishInterval)
		defer cancel()
		p.publish(ctx, to, monitor.Wait(moment) != nil)
	}, publishInterval)
}

func (p *Publisher) publish(ctx context.Context, to ViewTarget, blind bool) {
	view := leaderview.View{Leader: to.Leader, Time: p.last.Time, Blind: blind, Support: to.Support, Profiles: map[string]leaderview.Profile{}}
	for name, source := range p.sources {
		profile := leaderview.NewProfile(source.Tracker.Reports(), leaderview.MaxBytes/len(p.sources))
		profile.Args, profile.Audit = source.Policy.Digest, source.Policy.Audit
		view.Profiles[name] = profile
	}
	if time.Since(p.last.Time) < leaderview.Heartbeat && (p.failing || reflect.DeepEqual(view, p.last)) {
		return
	}
	view.Time = time.Now()
	if p.hasWritten {
		to.Once = nil
	}
	err := writeView(ctx, to, view)
	if err != nil && !p.failing && ctx.Err() == nil {
		klog.InfoS("Cannot publish the view, so kubectl daemongate goes by timestamps. Scheduling is not affected", "configMap", to.Name, "err", err)
	}
	p.last, p.failing, p.hasWritten = view, err != nil, p.hasWritten || err == nil
}

func writeView(ctx context.Context, to ViewTarget, view leaderview.View) error {
	text, err := json.Marshal(view)
	if err != nil {
		return err
	}
	data := map[string]string{leaderview.Key: string(text)}
	maps.Copy(data, to.Once)
	return leaderview.Patch(ctx, to.ConfigMaps, to.Name, data)
}
