package integration

import (
	"net/http"
	"path"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

const (
	fallingBack   = "routing: {enabled: true, allNamespaces: true, whenDown: DefaultScheduler}"
	whenDownLabel = "daemongate.io/when-down"
)

func TestRoutingFallsBackWhileNoReplicaIsReady(t *testing.T) {
	t.Parallel()
	const replicas = 2
	signal := func(signal syscall.Signal) func(*deployed) {
		return func(d *deployed) { d.each(replicas, func(c *container) { c.process.Load().Signal(signal) }) }
	}
	restart := func(d *deployed) {
		var starts sync.WaitGroup
		d.each(replicas, func(c *container) {
			c.process.Load().Kill()
			starts.Go(func() { d.startProcess(d.ctx, c) })
		})
		starts.Wait()
	}
	scale := func(to string) func(*deployed) {
		return func(d *deployed) {
			d.kubectl("scale", "deployment/daemongate", "-n", "daemongate-system", "--replicas="+to)
		}
	}
	for name, outage := range map[string]struct{ begin, end func(*deployed) }{
		"killed":      {signal(syscall.SIGKILL), restart},
		"frozen":      {signal(syscall.SIGSTOP), restart},
		"uninstalled": {scale("0"), scale("1")},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStory(t, cluster.Options{Controllers: workloadControllers})
			s.create(build.Node("node"), build.Namespace("strict", whenDownLabel, "wait"))
			d := s.deploy(fallingBack, "")
			var processes []*cluster.Server
			d.each(replicas, func(c *container) { processes = append(processes, c.process.Load()) })
			s.routes("default", "daemongate")

			outage.begin(d)
			began := time.Now()
			s.routes("default", corev1.DefaultSchedulerName)
			t.Log("new pods went to the default scheduler after", time.Since(began))
			s.eventually(func(t *assert.CollectT) {
				assert.True(t, name == "frozen" || (processes[0].Exited() && processes[1].Exited()))
			})
			web, strict := build.Pod("web").Scheduler(""), build.Pod("strict/db").Scheduler("")
			s.create(strict, web)
			s.isBound("node", web)
			assert.Equal(t, "daemongate", s.get(t, strict).Spec.SchedulerName)
			assert.Empty(t, s.get(t, strict).Spec.NodeName)

			outage.end(d)
			s.routes("default", "daemongate")
			s.isBound("node", strict)
		})
	}
}

func (s *story) isUnready(replica *cluster.Server, why string) {
	s.Helper()
	s.eventually(func(t *assert.CollectT) {
		_, err := replica.Get(s.ctx, "/readyz")
		assert.ErrorContains(t, err, why)
	})
	_, err := replica.Get(s.ctx, "/livez")
	assert.NoError(s, err, "a restart would not help")
}

func (s *story) isReady(replica *cluster.Server) {
	s.Helper()
	s.eventually(func(t *assert.CollectT) {
		_, err := replica.Get(s.ctx, "/readyz")
		assert.NoError(t, err)
	})
}

func TestAReplicaIsUnreadyWhileNobodyLeadsOrAWatchIsDown(t *testing.T) {
	s := newStory(t, cluster.Options{NoControllers: true, NoStockScheduler: true})
	proxy, err := s.StartProxy(s.ctx)
	require.NoError(t, err)
	config := find[corev1.ConfigMap](t, render(t, "")).Data["config.yaml"]
	leader := s.start(cluster.SchedulerOptions{Config: config, LeaderElect: true})
	standby := s.start(cluster.SchedulerOptions{Config: config, LeaderElect: true, Server: proxy.URL})

	proxy.Throttle(func(r *http.Request) bool { return path.Base(r.URL.Path) == "daemonsets" })
	proxy.CloseClientConnections()
	s.isUnready(standby, "its watch of daemonsets is down")
	proxy.Throttle(func(r *http.Request) bool { return r.Method == http.MethodPut })
	s.isReady(standby)

	leader.Kill()
	s.isUnready(standby, "no replica of daemongate leads")
	proxy.Throttle(nil)
	s.isReady(standby)
}
