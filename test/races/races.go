// Package races plays the races between daemongate and the stock scheduler, on a cluster that runs both.
// The integration tests and chaos share them.
package races

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	storagehelpers "k8s.io/component-helpers/storage/volume"

	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

const (
	ours, stock = "daemongate", corev1.DefaultSchedulerName
	// key labels and taints a round's nodes, and labels its pods.
	key = "race"
	// Driver has the devices, and provisions the volumes.
	Driver = "race.example.com"
	// settle is longer than daemongate waits for another scheduler, and than a pod's first back-offs.
	settle, patience, poll = 6 * time.Second, 2 * time.Minute, 200 * time.Millisecond
)

// ErrLost marks a round in which room or a device was given twice.
var ErrLost = errors.New("both schedulers gave away the same thing")

// Race is one way for both schedulers to want the same thing.
type Race struct {
	Name string
	play func(*round)
}

// All are the races.
var All = []Race{
	{"its urgent pod preempts ours, whose replacement is Pending", preemption},
	{"our pod waits for a volume", func(r *round) { volume(r, ours, stock) }},
	{"its pod waits for a volume", func(r *round) { volume(r, stock, ours) }},
	{"a device appears", device},
	{"ten nodes lose a taint", opening},
}

// Objects must exist before a race is played.
func Objects() []runtime.Object {
	return []runtime.Object{
		build.Namespace(key), build.PriorityClass(key, 100), build.StorageClass(key, Driver, false), build.DeviceClass(Driver, "example.com/race"),
	}
}

// round has nodes and pods of its own. After an error it does nothing more.
type round struct {
	*cluster.Cluster
	ctx   context.Context
	name  string
	nodes []string
	err   error
}

// Play plays one round and cleans up. name must be unique. If the cluster has agents, they must turn ready on a new node by themselves.
func (race Race) Play(ctx context.Context, c *cluster.Cluster, name string) error {
	r := &round{Cluster: c, ctx: ctx, name: name}
	race.play(r)
	err := r.err
	r.err = nil
	r.do(func() error {
		return c.Client.CoreV1().Pods(key).DeleteCollection(ctx, *metav1.NewDeleteOptions(0), r.own())
	})
	for _, node := range r.nodes {
		r.do(func() error { return c.Client.CoreV1().Nodes().Delete(ctx, node, metav1.DeleteOptions{}) })
	}
	if err = cmp.Or(err, r.err); err != nil {
		return fmt.Errorf("%s: %w", race.Name, err)
	}
	return nil
}

func preemption(r *round) {
	r.node(0)
	r.create(r.pod("victim", ours).CPU("4"))
	r.await("the victim is bound", r.bound(1))
	r.create(r.pod("replacement", ours).CPU("4"))
	r.await("the replacement is Pending", r.rejected(1))
	r.create(r.pod("urgent", stock).CPU("4").PriorityClass(key))
	r.await("the preemptor is bound", func(pods []corev1.Pod) bool {
		return slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Spec.SchedulerName == stock && pod.Spec.NodeName != "" })
	})
	r.settlesAt(1)
}

func volume(r *round, waits, other string) {
	claim, claims := build.Claim(key+"/"+r.name, new(key)), r.Client.CoreV1().PersistentVolumeClaims(key)
	node := r.node(0)
	r.create(claim, r.pod("database", waits).CPU("3").Claim(r.name))
	r.await("the claim has a node", func([]corev1.Pod) bool {
		newest, err := claims.Get(r.ctx, r.name, metav1.GetOptions{})
		claim = cmp.Or(newest, claim)
		return err == nil && claim.Annotations[storagehelpers.AnnSelectedNode] == node
	})
	r.create(r.pod("web", other).CPU("3"))
	r.await("the other pod is bound or rejected", func(pods []corev1.Pod) bool { return r.bound(1)(pods) || r.rejected(1)(pods) })
	r.create(build.Volume(r.name, claim, build.CSI(Driver)))
	r.do(func() error {
		return cluster.Change(r.ctx, claims, r.name, func(c *corev1.PersistentVolumeClaim) {
			c.Spec.VolumeName = r.name
			metav1.SetMetaDataAnnotation(&c.ObjectMeta, storagehelpers.AnnBindCompleted, "yes")
		})
	})
	r.settlesAt(1)
}

func device(r *round) {
	node := r.node(0)
	for _, scheduler := range []string{ours, stock} {
		pod := r.pod(scheduler, scheduler)
		r.create(build.DeviceClaim(key+"/"+pod.Name, Driver), pod.Device(pod.Name))
	}
	r.await("both pods are Pending", r.rejected(2))
	r.create(build.Devices(Driver, node, 1))
	r.settlesAt(1)
	r.await("only one claim has the device", func([]corev1.Pod) bool {
		allocated := 0
		for _, scheduler := range []string{ours, stock} {
			if claim, err := r.Client.ResourceV1().ResourceClaims(key).Get(r.ctx, r.name+"-"+scheduler, metav1.GetOptions{}); err != nil || claim.Status.Allocation != nil {
				allocated++
			}
		}
		return allocated == 1
	})
}

func opening(r *round) {
	const nodes, podsEach = 10, 24
	closed := corev1.Taint{Key: "closed", Effect: corev1.TaintEffectNoSchedule}
	for i := range nodes {
		r.node(i, closed)
	}
	for i := range podsEach {
		r.create(r.pod(fmt.Sprint("ours-", i), ours).CPU("1"), r.pod(fmt.Sprint("theirs-", i), stock).CPU("1"))
	}
	r.await("all pods are Pending", r.rejected(2*podsEach))
	for _, node := range r.nodes {
		r.do(func() error {
			return cluster.Change(r.ctx, r.Client.CoreV1().Nodes(), node, func(n *corev1.Node) {
				n.Spec.Taints = slices.DeleteFunc(n.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == closed.Key })
			})
		})
	}
	r.settlesAt(4 * nodes)
}
