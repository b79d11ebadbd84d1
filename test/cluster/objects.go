package cluster

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/yaml"

	"github.com/daemongate/daemongate/test/build"
)

// Create creates objects of any kind in order: typed ones, builders, or unstructured ones.
func (c *Cluster) Create(ctx context.Context, objects ...runtime.Object) error {
	for _, object := range objects {
		if err := c.create(ctx, object); err != nil {
			return err
		}
	}
	return nil
}

func unwrap(object runtime.Object) runtime.Object {
	switch builder := object.(type) {
	case build.PodBuilder:
		return builder.Pod
	case build.NodeBuilder:
		return builder.Node
	}
	return object
}

func (c *Cluster) create(ctx context.Context, object runtime.Object) error {
	object = unwrap(object)
	kinds, _, err := scheme.Scheme.ObjectKinds(object)
	if err != nil {
		return err
	}
	accessor, err := meta.Accessor(object)
	if err != nil {
		return err
	}
	encoder := runtime.Encoder(unstructured.UnstructuredJSONScheme)
	if _, generic := object.(*unstructured.Unstructured); !generic {
		encoder = scheme.Codecs.LegacyCodec(kinds[0].GroupVersion())
	}
	body, err := runtime.Encode(encoder, object)
	if err != nil {
		return err
	}
	err = c.Client.CoreV1().RESTClient().Post().AbsPath(collectionPath(kinds[0], accessor.GetNamespace())).
		Param("fieldValidation", metav1.FieldValidationStrict).SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body).Do(ctx).Error()
	if err != nil {
		return fmt.Errorf("creating %s %s: %w", kinds[0].Kind, accessor.GetName(), err)
	}
	return nil
}

func collectionPath(kind schema.GroupVersionKind, namespace string) string {
	path := "/apis/" + kind.GroupVersion().String()
	if kind.Group == "" {
		path = "/api/v1"
	}
	if namespace != "" {
		path += "/namespaces/" + namespace
	}
	resource, _ := meta.UnsafeGuessKindToResource(kind)
	return path + "/" + resource.Resource
}

// ParseManifests splits YAML into its objects.
func ParseManifests(data []byte) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	for reader := utilyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(data))); ; {
		document, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return objects, nil
		}
		if err == nil {
			document, err = yaml.YAMLToJSONStrict(document)
		}
		if err != nil {
			return nil, err
		}
		if string(document) == "null" {
			continue
		}
		object := &unstructured.Unstructured{}
		if err := object.UnmarshalJSON(document); err != nil {
			return nil, err
		}
		objects = append(objects, object)
	}
}

// ReadManifests returns the objects in a YAML file, whose path is relative to the repository's root.
func ReadManifests(path string) ([]*unstructured.Unstructured, error) {
	data, err := os.ReadFile(filepath.Join(Root(), path))
	if err != nil {
		return nil, err
	}
	return ParseManifests(data)
}

// Apply creates the objects of a file below the repository's root.
func (c *Cluster) Apply(ctx context.Context, path string) error {
	objects, err := ReadManifests(path)
	for _, object := range objects {
		err = errors.Join(err, c.create(ctx, object))
	}
	return err
}

// grantAccess gives daemongate's ServiceAccount the rights that we ship, and no others.
func (c *Cluster) grantAccess(ctx context.Context) error {
	objects, err := ReadManifests("manifests/install.yaml")
	if err != nil {
		return err
	}
	for _, object := range objects {
		kind := object.GetKind()
		if strings.Contains(kind, "Role") || slices.Contains([]string{"Namespace", "ServiceAccount", "FlowSchema"}, kind) {
			if err := c.create(ctx, object); err != nil && !apierrors.IsAlreadyExists(err) {
				return err
			}
		}
	}
	return nil
}

// Many goroutines write to the same few objects.
var conflictBackoff = wait.Backoff{Steps: 50, Duration: 5 * time.Millisecond, Jitter: 2}

type objectClient[T runtime.Object] interface {
	Get(context.Context, string, metav1.GetOptions) (T, error)
	Update(context.Context, T, metav1.UpdateOptions) (T, error)
}

// Change reads an object, changes it and writes it back, until there is no conflict.
func Change[T runtime.Object](ctx context.Context, client objectClient[T], name string, change func(T)) error {
	return modify(ctx, client.Get, client.Update, name, change)
}

func modify[T runtime.Object](ctx context.Context,
	get func(context.Context, string, metav1.GetOptions) (T, error),
	put func(context.Context, T, metav1.UpdateOptions) (T, error),
	name string, change func(T),
) error {
	return retry.RetryOnConflict(conflictBackoff, func() error {
		object, err := get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		change(object)
		_, err = put(ctx, object, metav1.UpdateOptions{})
		return err
	})
}

// ChangeNodeStatus is Change for what a kubelet writes.
func (c *Cluster) ChangeNodeStatus(ctx context.Context, name string, change func(*corev1.Node)) error {
	nodes := c.Client.CoreV1().Nodes()
	return modify(ctx, nodes.Get, nodes.UpdateStatus, name, change)
}
