package plugin

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	goruntime "runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"github.com/go-logr/logr/funcr"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/watch"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/scheduler"
	schedulerconfig "k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/latest"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"
	"sigs.k8s.io/yaml"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/kube/watches"
	"github.com/daemongate/daemongate/internal/scheduler/bindguard"
	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/observer"
)

const (
	clockFormat = "04:05.000"
	// longestInstant is more log lines than any story has at one time.
	longestInstant = 50_000
)

var showLog = flag.Bool("log", false, "print the scheduler's log")

func TestMain(m *testing.M) {
	// The runtime's signal goroutine must not start inside a synctest bubble, as it would for the scheduler's debugger.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGUSR2)
	// The second handler paces errors by the real clock.
	utilruntime.ErrorHandlers = utilruntime.ErrorHandlers[:1]
	watch.DefaultChanSize = 10_000
	utilruntime.Must(utilfeature.DefaultMutableFeatureGate.SetFromMap(map[string]bool{string(features.NominatedNodeNameForExpectation): false}))
	m.Run()
}

// world is the real kube-scheduler with the plugin, on a fake API server and a virtual clock.
type world struct {
	*testing.T
	api       *apiServer
	plugin    *Plugin
	scheduler *scheduler.Scheduler
	// handlers are the scheduler's and the plugin's, and pluginHandlers the latter.
	handlers, pluginHandlers []*laggingHandler

	mu  sync.Mutex
	log []string
	// pauses are taken out once they have happened.
	pauses map[*regexp.Regexp]time.Duration
}

type setup struct {
	args string
	// unattached is the plugin as other people's builds have it.
	unattached bool
	others     frameworkruntime.Registry
	// watches is nil where they are always connected.
	watches   *watches.Monitor
	bindGuard *bindguard.Guard
	// stock runs the cluster's own scheduler beside ours.
	stock bool
	// profiles has the args of further profiles with the plugin.
	profiles map[string]string
	// ungated are further profiles without the plugin. With baseline, no profile has it.
	ungated  []string
	baseline bool
	// queueSort takes the place of the baseline's.
	queueSort fwk.QueueSortPlugin
}

func inWorld(t *testing.T, s setup, story func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, api: newAPIServer(), pauses: map[*regexp.Regexp]time.Duration{}}
		ctx, cancel := context.WithCancel(klog.NewContext(t.Context(), funcr.New(w.record, funcr.Options{Verbosity: 5})))
		defer func() {
			if *showLog {
				t.Log(strings.Join(w.logged(""), "\n"))
			}
			cancel()
			// A binding cycle does not end with the context, but with its hold.
			time.Sleep(time.Hour)
		}()
		w.start(ctx, s)
		story(w)
		if !s.baseline {
			w.checkPromise()
		}
		assert.Empty(t, w.pauses, "no log line matched")
		assert.Empty(t, w.logged("tracked in multiple places"), "the queue has discarded a pod")
	})
}

// record also lets other goroutines in, as a busy machine would.
func (w *world) record(_, line string) {
	w.mu.Lock()
	w.log = append(w.log, time.Now().Format(clockFormat)+" "+line)
	var pause time.Duration
	if n := len(w.log); n > longestInstant && w.log[n-longestInstant][:len(clockFormat)] == w.log[n-1][:len(clockFormat)] {
		// The virtual clock stands still, so no deadline would end this.
		w.Error("pods go round in circles:\n" + strings.Join(w.log[n-40:], "\n"))
		pause = time.Minute
	}
	for pattern, d := range w.pauses {
		if pattern.MatchString(line) {
			pause = d
			delete(w.pauses, pattern)
		}
	}
	w.mu.Unlock()
	time.Sleep(pause)
	goruntime.Gosched()
}

// pauseAt stops the goroutine that next logs such a line.
func (w *world) pauseAt(pattern string, d time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.pauses[regexp.MustCompile(pattern)] = d
}

func (w *world) dropPauses() {
	w.mu.Lock()
	defer w.mu.Unlock()
	clear(w.pauses)
}

func (w *world) logged(text string) []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(w.log), func(line string) bool { return !strings.Contains(line, text) })
}

func (w *world) start(ctx context.Context, s setup) {
	host := Host{Guards: Guards{Watches: s.watches, Bindings: s.bindGuard}}
	rejecting := new(sync.Mutex)
	registry := frameworkruntime.Registry{Name: func(ctx context.Context, args runtime.Object, handle fwk.Handle) (fwk.Plugin, error) {
		before := len(w.handlers)
		built, err := host.New(ctx, args, orderedFramework{handle.(framework.Framework), rejecting})
		if w.plugin == nil {
			w.plugin, _ = built.(*Plugin)
			w.pluginHandlers = slices.Clone(w.handlers[before:])
		}
		return built, err
	}}
	require.NoError(w, registry.Merge(s.others))
	factory := laggingFactory(w.api, &w.handlers)
	profiles := []schedulerconfig.KubeSchedulerProfile{w.profile(config.SchedulerName, s.args, registry)}
	for name, args := range s.profiles {
		profiles = append(profiles, w.profile(name, args, registry))
	}
	for _, name := range s.ungated {
		profiles = append(profiles, w.profile(name, "", nil))
	}
	for i := range profiles {
		if s.baseline {
			profiles[i] = w.profile(profiles[i].SchedulerName, "", s.others)
		}
		if s.queueSort != nil {
			registry[s.queueSort.Name()] = factoryOf(s.queueSort)
			profiles[i].Plugins.QueueSort = schedulerconfig.PluginSet{Disabled: []schedulerconfig.Plugin{{Name: "*"}}, Enabled: []schedulerconfig.Plugin{{Name: s.queueSort.Name()}}}
		}
	}
	var err error
	w.scheduler, err = scheduler.New(ctx, w.api, factory, nil, func(string) events.EventRecorderLogger { return &events.FakeRecorder{} },
		scheduler.WithProfiles(profiles...), scheduler.WithFrameworkOutOfTreeRegistry(registry),
		// The queue's flush would rescue a pod that nothing woke.
		scheduler.WithPodMaxInUnschedulablePodsDuration(24*time.Hour))
	require.NoError(w, err)
	w.scheduler.Profiles[config.SchedulerName] = orderedFramework{w.scheduler.Profiles[config.SchedulerName], rejecting}
	if !s.unattached && !s.baseline {
		require.NoError(w, Attach(ctx, w.scheduler))
	}
	w.create(build.Namespace("default"), build.Namespace("kube-system"))
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	go w.scheduler.Run(ctx)
	if s.stock {
		w.startStock(ctx)
	}
	w.wait(time.Second)
}

func factoryOf(plugin fwk.Plugin) frameworkruntime.PluginFactory {
	return func(context.Context, runtime.Object, fwk.Handle) (fwk.Plugin, error) { return plugin, nil }
}

func (w *world) profile(name, args string, registry frameworkruntime.Registry) schedulerconfig.KubeSchedulerProfile {
	defaults, err := latest.Default()
	require.NoError(w, err)
	raw, err := yaml.YAMLToJSON([]byte(args))
	require.NoError(w, err)
	profile := defaults.Profiles[0]
	profile.SchedulerName = name
	profile.PluginConfig = append(profile.PluginConfig, schedulerconfig.PluginConfig{Name: Name, Args: &runtime.Unknown{Raw: raw}})
	for name := range registry {
		profile.Plugins.MultiPoint.Enabled = append(profile.Plugins.MultiPoint.Enabled, schedulerconfig.Plugin{Name: name})
	}
	return profile
}

// wait lets time pass, and returns when the scheduler has nothing to do.
func (w *world) wait(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (w *world) create(objects ...runtime.Object) {
	w.Helper()
	for _, object := range objects {
		require.NoError(w, w.api.create(object))
	}
}

func edit[T runtime.Object](w *world, named T, how func(T)) {
	w.Helper()
	_, err := change(w.api, named, func(object T) error { how(object); return nil })
	require.NoError(w, err)
}

// join adds a node, with its agents' pods in some state.
func (w *world) join(node build.NodeBuilder, state build.State, agents ...*appsv1.DaemonSet) {
	w.create(node)
	for _, ds := range agents {
		w.create(build.DaemonPod(ds, node.Name).Status(state, time.Now()))
	}
}

func (w *world) agentIs(state build.State, node string, ds *appsv1.DaemonSet) {
	edit(w, build.DaemonPod(ds, node).Pod, func(pod *corev1.Pod) { build.SetStatus(pod, state, time.Now()) })
}

// submit creates replicas, and gives the scheduler a moment.
func (w *world) submit(replicas int, template build.PodBuilder) (pods []*corev1.Pod) {
	for i := range replicas {
		pod := template.DeepCopy()
		pod.Name = fmt.Sprintf("%s-%d", template.Name, i)
		w.create(pod)
		pods = append(pods, pod)
	}
	w.wait(10 * time.Millisecond)
	return pods
}

func (w *world) newest(pod *corev1.Pod) *corev1.Pod {
	newest, err := get(w.api, pod)
	require.NoError(w, err)
	return newest
}

func (w *world) nodeOf(pod *corev1.Pod) string { return w.newest(pod).Spec.NodeName }

// held returns the pods that wait in Permit, with their node. It asks the framework, not the plugin.
func (w *world) held() (pods []*corev1.Pod) {
	w.plugin.handle.IterateOverWaitingPods(func(waiting fwk.WaitingPod) { pods = append(pods, waiting.GetPod()) })
	return pods
}

// boardsPodHandler is the first that the plugin adds.
func (w *world) boardsPodHandler() *laggingHandler { return w.pluginHandlers[0] }

func (w *world) cycles() int64 { return w.scheduler.SchedulingQueue.SchedulingCycle() }

func (w *world) startStock(ctx context.Context) {
	ctx, factory := klog.NewContext(ctx, logr.Discard()), informers.NewSharedInformerFactory(w.api, 0)
	stock, err := scheduler.New(ctx, w.api, factory, nil, func(string) events.EventRecorderLogger { return &events.FakeRecorder{} })
	require.NoError(w, err)
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	go stock.Run(ctx)
}

// checkPromise ends every story with the observer's verdicts. Only a lagging handler excuses a bind that another's change overtook.
func (w *world) checkPromise() {
	seen := w.api.observer
	for _, b := range observer.Early(seen.Bindings(config.SchedulerName)) {
		assert.False(w, b.NeverReady || b.Lag > 0, "%s went to %s without %v", b.Pod, b.Node, b.Unready)
	}
	for _, v := range seen.Violations(config.SchedulerName) {
		assert.LessOrEqual(w, v.Lag, longestStall, v.String())
	}
	for _, e := range seen.Evictions(config.SchedulerName, w.plugin.policy.PreemptAfter) {
		assert.False(w, e.Needless, "%s was evicted needlessly", e.Pod)
	}
}
