package leaderview

import (
	"context"
	"encoding/json"
	"maps"
	"reflect"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/klog/v2"

	"github.com/daemongate/daemongate/pkg/leadership"
	"github.com/daemongate/daemongate/pkg/policy"
	"github.com/daemongate/daemongate/pkg/readiness"
	"github.com/daemongate/daemongate/pkg/watches"
)

// A change is written within interval, and no oftener. With none, the view is written at each heartbeat.
const interval, heartbeat = time.Second, 10 * time.Second

// Publisher writes the view of all profiles. A nil Publisher does nothing.
type Publisher struct {
	sources             map[string]Source
	last                View
	failing, hasWritten bool
}

// Source is one profile.
type Source struct {
	Policy  *policy.Policy
	Tracker *readiness.Tracker
	// Synced is closed once the Tracker has judged every node.
	Synced <-chan struct{}
}

// Target is where a view goes, and whose it is.
type Target struct {
	ConfigMaps   corev1client.ConfigMapInterface
	Name, Leader string
	// Once are further keys, which go out with the first view.
	Once map[string]string
}

type contextKey struct{}

// NewContext carries a new Publisher to the plugin's factory.
func NewContext(ctx context.Context) (context.Context, *Publisher) {
	p := &Publisher{sources: map[string]Source{}}
	return context.WithValue(ctx, contextKey{}, p), p
}

// FromContext returns nil in a scheduler that publishes no view.
func FromContext(ctx context.Context) *Publisher {
	p, _ := ctx.Value(contextKey{}).(*Publisher)
	return p
}

// Add must come before Run.
func (p *Publisher) Add(profile string, source Source) {
	if p != nil {
		p.sources[profile] = source
	}
}

// Run publishes while this process leads, until ctx ends.
func (p *Publisher) Run(ctx context.Context, to Target, lease *leadership.Lease, monitor *watches.Monitor) {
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
		// A watch that has ended in the ordinary way is back within a moment.
		moment, cancel := context.WithTimeout(ctx, interval)
		defer cancel()
		p.publish(ctx, to, monitor.Wait(moment) != nil)
	}, interval)
}

func (p *Publisher) publish(ctx context.Context, to Target, blind bool) {
	view := View{Leader: to.Leader, Time: p.last.Time, Blind: blind, Profiles: map[string]Profile{}}
	for name, source := range p.sources {
		profile := fit(source.Tracker.Reports(), maxBytes/len(p.sources))
		profile.Args, profile.Audit = source.Policy.Digest, source.Policy.Audit
		view.Profiles[name] = profile
	}
	if time.Since(p.last.Time) < heartbeat && (p.failing || reflect.DeepEqual(view, p.last)) {
		return
	}
	view.Time = time.Now()
	if p.hasWritten {
		to.Once = nil
	}
	err := write(ctx, to, view)
	if err != nil && !p.failing && ctx.Err() == nil {
		klog.InfoS("Cannot publish the view, so kubectl daemongate goes by timestamps. Scheduling is not affected", "configMap", to.Name, "err", err)
	}
	p.last, p.failing, p.hasWritten = view, err != nil, p.hasWritten || err == nil
}

func write(ctx context.Context, to Target, view View) error {
	text, err := json.Marshal(view)
	if err != nil {
		return err
	}
	data := map[string]string{Key: string(text)}
	maps.Copy(data, to.Once)
	return Patch(ctx, to.ConfigMaps, to.Name, data)
}

// Patch sets some keys of the status ConfigMap, and leaves the rest.
func Patch(ctx context.Context, configMaps corev1client.ConfigMapInterface, name string, data map[string]string) error {
	patch, err := json.Marshal(map[string]map[string]string{"data": data})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, heartbeat)
	defer cancel()
	_, err = configMaps.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}
