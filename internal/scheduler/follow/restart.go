package follow

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	apiversion "k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/util/retry"
)

const (
	// The version is cheap to ask for. The gates come with all of the API server's metrics, and change only as it restarts.
	versionInterval, gatesInterval = 5 * time.Second, 5 * time.Minute

	// restartAnnotation is on the election's Lease while a replica restarts. Its value is a time.
	restartAnnotation = "daemongate.io/restarting"
	// restartLasts is how long the annotation keeps other replicas from restarting. It is longer than a kubelet's
	// back-off, so a replica that keeps crashing renews the annotation in time, and the others stay up.
	restartLasts = 10 * time.Minute
)

// Replica is this process among those that share a Lease.
type Replica struct {
	// Lease is empty without leader election.
	Lease types.NamespacedName
	// Serves returns an error until this replica could take over from another.
	Serves func(context.Context) error
	Leads  func() bool
}

// NoteStart renews the Lease's restart annotation, if it has one, so that other replicas do not restart while this one starts.
func (c *Cluster) NoteStart(ctx context.Context, lease types.NamespacedName) {
	c.markRestart(ctx, lease, func(since time.Time) (time.Time, bool) { return time.Now(), !since.IsZero() })
}

// AwaitChange returns true once the cluster has changed and it is this replica's turn to restart, or false if ctx ends.
func (c *Cluster) AwaitChange(ctx context.Context, self Replica) bool {
	// Remove the restart annotation once this replica serves. The poll's first pause lets the kubelet see it Ready before the next one restarts.
	if wait.PollUntilContextCancel(ctx, versionInterval, false, func(ctx context.Context) (bool, error) {
		return self.Serves(ctx) == nil && c.markRestart(ctx, self.Lease, func(since time.Time) (time.Time, bool) { return time.Time{}, !since.IsZero() }) != failed, nil
	}) != nil {
		return false
	}
	// An API server that is just starting refuses some requests, so the first reading is checked at once.
	lastRead, differed := time.Time{}, 0
	return wait.PollUntilContextCancel(ctx, versionInterval, false, func(ctx context.Context) (bool, error) {
		info, err := c.client.Discovery().ServerVersion()
		if err != nil {
			// The API server may be restarting with other flags, so read the gates again once it is back.
			lastRead = time.Time{}
			return false, nil //nolint:nilerr // The next poll tries again.
		}
		if *info == *c.version && differed == 0 && time.Since(lastRead) < gatesInterval {
			return false, nil
		}
		changed, err := c.differsFrom(ctx, info)
		if err != nil || !changed {
			if differed = 0; err == nil {
				c.version, lastRead = info, time.Now()
			}
			return false, nil
		}
		// Wait for two readings in a row, since an API server that is just starting can mislead.
		// The leader waits for four, so that a standby restarts first, which saves a failover.
		differed++
		if differed < 2 || (differed < 4 && self.Leads()) {
			return false, nil
		}
		return c.markRestart(ctx, self.Lease, func(since time.Time) (time.Time, bool) { return time.Now(), time.Since(since) > restartLasts }) == written, nil
	}) == nil
}

func (c *Cluster) differsFrom(ctx context.Context, info *apiversion.Info) (bool, error) {
	emulation, err := emulationFor(info, binaryVersion())
	if err != nil || emulation != c.emulation {
		return true, err
	}
	gates, err := c.gatesToFollow(ctx, info)
	return !slices.Equal(gates, c.followed), err
}

type marking uint8

const (
	written marking = iota
	unchanged
	failed
)

// markRestart passes the time in the Lease's restart annotation to decide, and writes the result if asked. The zero time means no annotation.
func (c *Cluster) markRestart(ctx context.Context, name types.NamespacedName, decide func(since time.Time) (next time.Time, write bool)) marking {
	if name.Name == "" {
		return written
	}
	leases, result := c.client.CoordinationV1().Leases(name.Namespace), unchanged
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		lease, err := leases.Get(ctx, name.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		since, _ := time.Parse(time.RFC3339, lease.Annotations[restartAnnotation])
		next, write := decide(since)
		if result = unchanged; !write {
			return nil
		}
		if delete(lease.Annotations, restartAnnotation); !next.IsZero() {
			metav1.SetMetaDataAnnotation(&lease.ObjectMeta, restartAnnotation, next.UTC().Format(time.RFC3339))
		}
		result = written
		_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
		return err
	})
	if err != nil {
		return failed
	}
	return result
}
