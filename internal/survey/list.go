package survey

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/pager"
)

// The API server's cost for a page grows with the rest of the list, so a long list is read in larger pages.
const pageSize, maxPageSize = 500, 2500

type request struct{ resource, namespace, fields string }

// each visits a list's items, page by page. A Forbidden response is recorded in the survey, and is no error.
func each[L, T runtime.Object](ctx context.Context, s *Survey, r request, list func(context.Context, metav1.ListOptions) (L, error), visit func(T) error) error {
	var asked int64
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		options.Limit = min(max(asked/10, pageSize), maxPageSize)
		asked += options.Limit
		return list(ctx, options)
	})
	pages.PageBufferSize = 0
	count := 0
	err := pages.EachListItem(ctx, metav1.ListOptions{FieldSelector: r.fields}, func(item runtime.Object) error {
		if count%pageSize == 0 {
			s.progress(r.resource, count)
		}
		count++
		return visit(item.(T))
	})
	if apierrors.IsForbidden(err) {
		s.denied[r.resource] = s.denied[r.resource].Union(sets.New(r.namespace))
		return nil
	}
	if err != nil {
		return fmt.Errorf("listing %s: %w", r.resource, err)
	}
	return nil
}

// everywhere calls read for all namespaces at once or, if that is forbidden, for each known namespace.
func (s *Survey) everywhere(resource string, read func(namespace string) error) error {
	if err := read(metav1.NamespaceAll); err != nil || s.CanRead(resource) {
		return err
	}
	for _, namespace := range sets.List(s.namespaces) {
		if err := read(namespace); err != nil {
			return err
		}
	}
	return nil
}
