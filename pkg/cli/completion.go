package cli

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

func (a *app) completeFlags(root *cobra.Command) {
	utilruntime.Must(root.RegisterFlagCompletionFunc("namespace", a.completeNames("namespaces")))
	utilruntime.Must(root.RegisterFlagCompletionFunc("output", func(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
		return formatsOf(cmd), cobra.ShellCompDirectiveNoFileComp
	}))
}

// completeNames offers the names of a core resource, and nothing if they cannot be listed.
func (a *app) completeNames(resource string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
		if a.connect() != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		list, err := a.client.CoreV1().RESTClient().Get().NamespaceIfScoped(a.namespace, resource == "pods").Resource(resource).Do(cmd.Context()).Get()
		if err == nil {
			_ = meta.EachListItem(list, func(item runtime.Object) error {
				names = append(names, clean(item.(metav1.Object).GetName()))
				return nil
			})
		}
		return slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, prefix) }), cobra.ShellCompDirectiveNoFileComp
	}
}
