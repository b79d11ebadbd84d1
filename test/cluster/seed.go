package cluster

import (
	"context"
	"errors"
	"path"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/kubernetes/scheme"
)

// etcd's limit on the operations in one transaction.
const seedBatch = 128

func (c *Cluster) seed(ctx context.Context) error {
	if c.options.Seed == nil {
		return nil
	}
	return c.Store(ctx, c.options.Seed)
}

// Store writes objects straight to etcd, which is far faster than going through the API server.
func (c *Cluster) Store(ctx context.Context, objects func(add func(...runtime.Object))) error {
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{c.Etcd}, Context: ctx, Logger: zap.NewNop()})
	if err != nil {
		return err
	}
	defer client.Close()
	var batch []clientv3.Op
	flush := func() {
		_, commitErr := client.Txn(ctx).Then(batch...).Commit()
		batch, err = nil, errors.Join(err, commitErr)
	}
	objects(func(objects ...runtime.Object) {
		for _, object := range objects {
			if err != nil {
				return
			}
			var put clientv3.Op
			if put, err = stored(unwrap(object)); err == nil {
				batch = append(batch, put)
			}
			if len(batch) == seedBatch {
				flush()
			}
		}
	})
	flush()
	return err
}

func stored(object runtime.Object) (clientv3.Op, error) {
	kinds, _, err := scheme.Scheme.ObjectKinds(object)
	if err != nil {
		return clientv3.Op{}, err
	}
	object.GetObjectKind().SetGroupVersionKind(kinds[0])
	m := object.(metav1.Object)
	if m.GetUID() == "" {
		m.SetUID(uuid.NewUUID())
	}
	if m.GetCreationTimestamp().Time.IsZero() {
		m.SetCreationTimestamp(metav1.NewTime(time.Now()))
	}
	resource, _ := meta.UnsafeGuessKindToResource(kinds[0])
	if resource.Resource == "nodes" {
		resource.Resource = "minions"
	}
	data, err := runtime.Encode(protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), object)
	return clientv3.OpPut(path.Join("/registry", resource.Resource, m.GetNamespace(), m.GetName()), string(data)), err
}
