package autoscaler

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestWhichStatusCounts(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	status := func(namespace string, age, silent time.Duration) *corev1.ConfigMap {
		return &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: namespace, CreationTimestamp: metav1.NewTime(now.Add(-age)),
				Annotations: map[string]string{updatedAnnotation: now.Add(-silent).Format(updatedLayout)},
			},
			Data: map[string]string{"status": namespace},
		}
	}
	system, own, tenant := status("kube-system", 0, 0), status("autoscaler", time.Hour, 0), status("tenant", time.Minute, 0)
	assert.Equal(t, "kube-system", Find([]*corev1.ConfigMap{tenant, own, system}, now).text)
	assert.Equal(t, "autoscaler", Find([]*corev1.ConfigMap{tenant, own, status("kube-system", 0, time.Hour)}, now).text)
	assert.Nil(t, Find([]*corev1.ConfigMap{status("tenant", 0, -time.Hour), {}}, now))
}

func TestWhetherAGroupMayShrink(t *testing.T) {
	const atMinimum, above = "\n- health: {minSize: 1, nodeCounts: {registered: {total: 1}}}", "\n- health: {minSize: 1, nodeCounts: {registered: {total: 3}}}"
	for _, c := range []struct {
		groups string
		nodes  int
		want   bool
	}{
		{atMinimum + above, 1, false}, {atMinimum + above, 3, true}, {atMinimum + above, 4, true}, {atMinimum, 4, false}, {"", 1, false}, {" [", 1, false},
	} {
		assert.Equal(t, c.want, (&Status{text: "nodeGroups:" + c.groups}).MayShrink(c.nodes), "%+v", c)
	}
}
