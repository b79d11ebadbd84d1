package replace

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// store keeps the ledger in a ConfigMap, one key for each pool, so that the limits outlive a failover.
type store struct {
	client corev1client.ConfigMapInterface
	name   string
	// last is the ConfigMap as last read or written. A save fails if anyone has written since, such as another leader.
	last *corev1.ConfigMap
}

func (s *store) load(ctx context.Context) (l ledger, err error) {
	if s.last, err = s.client.Get(ctx, s.name, metav1.GetOptions{}); err != nil {
		return nil, fmt.Errorf("reading ConfigMap %s: %w", s.name, err)
	}
	l = ledger{}
	for pool, text := range s.last.Data {
		var r record
		if err := json.Unmarshal([]byte(text), &r); err != nil {
			return nil, fmt.Errorf("key %s of ConfigMap %s is no record, so remove it: %w", pool, s.name, err)
		}
		l[pool] = r
	}
	return l, nil
}

func (s *store) save(ctx context.Context, l ledger) error {
	next := s.last.DeepCopy()
	next.Data = map[string]string{}
	for pool, r := range l {
		text, err := json.Marshal(r)
		if err != nil {
			return err
		}
		next.Data[pool] = string(text)
	}
	saved, err := s.client.Update(ctx, next, metav1.UpdateOptions{})
	if err != nil {
		return fmt.Errorf("writing ConfigMap %s: %w", s.name, err)
	}
	s.last = saved
	return nil
}
