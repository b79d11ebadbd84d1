package kube

import (
	"context"
	"encoding/json"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
)

// GetJSON reads an object of any API version into just the fields of T. It returns nil if the object, or its API, is not there.
func GetJSON[T any](ctx context.Context, client kubernetes.Interface, path string) (*T, error) {
	data, err := client.CoreV1().RESTClient().Get().AbsPath(path).SetHeader("Accept", runtime.ContentTypeJSON).Do(ctx).Raw()
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reading %s: %w", path, err)
	}
	object := new(T)
	return object, json.Unmarshal(data, object)
}

// ListJSON is GetJSON for a list. It returns no items if the API is not there.
func ListJSON[T any](ctx context.Context, client kubernetes.Interface, path string) ([]T, error) {
	list, err := GetJSON[struct{ Items []T }](ctx, client, path)
	if list == nil {
		return nil, err
	}
	return list.Items, err
}
