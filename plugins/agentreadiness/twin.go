package agentreadiness

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/daemongate/daemongate/pkg/needs"
	"github.com/daemongate/daemongate/pkg/readiness"
)

const (
	// failureLifetime bounds what we cannot see: a change to one node's pods can
	// open another node, through their anti-affinity.
	failureLifetime = 2 * time.Second
	maxFailures     = 1024

	// Admission gives each pod a volume with this name and a random ending.
	tokenVolumePrefix = "kube-api-access-"
)

// failure is a first pass that found no ready node, but a warming one. In a
// scale-up, filtering every full node again for each replica is the largest
// part of the scheduler's work, so its twins repeat it instead.
type failure struct {
	started time.Time
	needs   needs.Needs
	// reasons and asides make up the pod's message.
	reasons string
	asides  []string
}

// twinKey is the same for pods that no filter could tell apart.
type twinKey [sha256.Size]byte

// keyOf is not ok for a pod whose first pass must be its own.
func (p *plugin) keyOf(s *pass, pod *corev1.Pod) (key twinKey, ok bool) {
	if !s.canNarrow(pod) || p.cluster.mayPreempt(pod) || hasClaim(pod, func(name string) bool { return name != "" }) {
		return key, false
	}
	encoded, err := (&corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Labels: pod.Labels, Annotations: pod.Annotations, OwnerReferences: pod.OwnerReferences},
		Spec:       pod.Spec,
	}).Marshal()
	for i := range pod.Spec.Volumes {
		if v := &pod.Spec.Volumes[i]; v.Projected != nil && strings.HasPrefix(v.Name, tokenVolumePrefix) {
			encoded = bytes.ReplaceAll(encoded, []byte(v.Name), []byte(tokenVolumePrefix))
			break
		}
	}
	return sha256.Sum256(encoded), err == nil
}

func (p *plugin) rememberForTwins(s *pass, pod *corev1.Pod, failed *failure, statuses nodeToStatusReader) {
	key, ok := p.keyOf(s, pod)
	if !ok {
		return
	}
	counts := map[string]int{}
	for _, info := range s.nodes {
		if status := statuses.Get(info.Node().Name); status != nil {
			for _, reason := range status.Reasons() {
				counts[reason]++
			}
		}
	}
	// As the framework words them.
	var reasons []string
	for reason, count := range counts {
		reasons = append(reasons, fmt.Sprintf("%d %s", count, reason))
	}
	slices.Sort(reasons)
	failed.needs, failed.reasons = s.needs, strings.Join(reasons, ", ")
	p.failures.Add(key, failed, failureLifetime)
}

// failLikeTwin fails a first pass as a twin's just did, unless a ready node may
// have room by now. The second pass filters every node that has changed since.
func (p *plugin) failLikeTwin(s *pass, pod *corev1.Pod) *fwk.Status {
	key, ok := p.keyOf(s, pod)
	if !ok {
		return nil
	}
	found, _ := p.failures.Get(key)
	twin, ok := found.(*failure)
	if !ok || !twin.needs.Equal(s.needs) {
		return nil
	}
	nodes := p.worthALook(s, pod, twin.started.Add(-snapshotLag))
	if nodes == nil || slices.ContainsFunc(nodes, func(info fwk.NodeInfo) bool {
		return p.tracker.Access(info.Node(), s.needs) == readiness.Open && seemsToFit(pod, info)
	}) {
		return nil
	}
	s.twin = twin
	s.blocked.Store(true)
	s.usable.Store(true)
	return fwk.NewStatus(fwk.UnschedulableAndUnresolvable, twin.reasons)
}
