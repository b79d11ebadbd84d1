package session

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/daemongate/daemongate/internal/cli/output"
)

// CompleteNames returns a shell completion for the names of a core resource. It offers nothing if they cannot be listed.
func (sess *Session) CompleteNames(resource string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, _ []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
		if sess.Connect() != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		list, err := sess.Client.CoreV1().RESTClient().Get().NamespaceIfScoped(sess.Namespace, resource == "pods").Resource(resource).Do(cmd.Context()).Get()
		if err == nil {
			_ = meta.EachListItem(list, func(item runtime.Object) error {
				names = append(names, output.Clean(item.(metav1.Object).GetName()))
				return nil
			})
		}
		return slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, prefix) }), cobra.ShellCompDirectiveNoFileComp
	}
}
