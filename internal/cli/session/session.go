// Package session is what every command is given: the client, the streams, the clock and the general flags.
// It finds the installation, and prints a command's report.
package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/cli-runtime/pkg/printers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/utils/clock"

	"github.com/daemongate/daemongate/internal/cli/output"
	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/internal/survey"
)

var (
	// ErrFindings ends a command that has printed something to act on.
	ErrFindings = errors.New("findings")
	// ErrSeesNoAgent ends a command that could check nothing.
	ErrSeesNoAgent = errors.New("your rights hide every agent, so nothing was checked; ask your administrator for the ClusterRole daemongate-viewer")
)

// Session is one run of the program.
type Session struct {
	genericiooptions.IOStreams
	Clock clock.Clock
	Kube  *genericclioptions.ConfigFlags
	// Connect sets Client and Namespace, the user's current one, unless Client is set already.
	Client    kubernetes.Interface
	Namespace string
	// These are --output, --config and --daemongate-namespace.
	Format, ConfigPath, SystemNamespace string
}

// Connect makes a client from the kubeconfig, unless the session has a client already.
func (sess *Session) Connect() error {
	if sess.Client != nil {
		return nil
	}
	config, err := sess.Kube.ToRESTConfig()
	if err != nil {
		return fmt.Errorf("%w; check --kubeconfig and --context", err)
	}
	config.ContentType, config.QPS, config.WarningHandlerWithContext = runtime.ContentTypeProtobuf, -1, rest.NoWarnings{}
	if sess.Namespace, _, err = sess.Kube.ToRawKubeConfigLoader().Namespace(); err != nil {
		return err
	}
	client, err := kubernetes.NewForConfig(config)
	if err == nil {
		sess.Client = client
	}
	return err
}

// Survey begins to read the cluster.
func (sess *Session) Survey(ctx context.Context, p *policy.Policy) (*survey.Survey, error) {
	return survey.Begin(ctx, survey.Options{Client: sess.Client, Policy: p, Clock: sess.Clock, Namespace: sess.Namespace, Progress: output.Progress{To: sess.ErrOut}.Show})
}

// OpenAndSurvey is Open, and then Survey for the profile that most pods get.
func (sess *Session) OpenAndSurvey(ctx context.Context) (*Source, *survey.Survey, error) {
	src, err := sess.Open(ctx)
	if err != nil {
		return nil, nil, err
	}
	p, _ := src.Profile(src.Main())
	cluster, err := sess.Survey(ctx, p)
	return src, cluster, err
}

// Print writes a report to standard output, and its warnings to standard error.
func (sess *Session) Print(r output.Report) error {
	output.Progress{To: sess.ErrOut}.Clear()
	for _, warning := range r.WarningLines() {
		sess.Warn(warning)
	}
	text, err := output.Render(r, sess.Format, &output.Screen{Now: sess.Clock.Now(), Colour: printers.AllowsColorOutput(sess.Out)})
	if err == nil {
		_, err = io.WriteString(sess.Out, text)
	}
	return err
}

// Warn writes one line to standard error.
func (sess *Session) Warn(text string) { fmt.Fprintln(sess.ErrOut, "warning:", output.Clean(text)) }

// Conclude prints a report, and ends the command with the exit code for it.
func (sess *Session) Conclude(r output.Report, findings bool) error {
	return cmp.Or(sess.Print(r), FindingsIf(findings))
}

// FindingsIf returns ErrFindings if found is true, or else nil.
func FindingsIf(found bool) error {
	if found {
		return ErrFindings
	}
	return nil
}

// Takes returns a check of the number of arguments, whose error shows the command's usage.
func Takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
}

// Advise returns the error's text. For network, login and permission errors it adds what to do.
func Advise(err error) string {
	var unreachable *url.Error
	switch {
	case errors.Is(err, context.Canceled):
		return "interrupted"
	case errors.As(err, &unreachable):
		return fmt.Sprintf("cannot reach the cluster (%v); check the network, --kubeconfig and --context", unreachable.Err)
	case apierrors.IsUnauthorized(err):
		return "the cluster does not accept your credentials; log in again, or check --context"
	case apierrors.IsForbidden(err):
		return fmt.Sprintf("%v; ask your administrator for that right", err)
	}
	return err.Error()
}

// Command returns the start of a kubectl command line for this session's cluster and user. With a verb, it is "kubectl daemongate VERB".
func (sess *Session) Command(verb string) string {
	words := []string{"kubectl"}
	flags := [][2]string{
		{"kubeconfig", *sess.Kube.KubeConfig}, {"context", *sess.Kube.Context}, {"cluster", *sess.Kube.ClusterName}, {"server", *sess.Kube.APIServer},
		{"user", *sess.Kube.AuthInfoName}, {"as", *sess.Kube.Impersonate},
	}
	for _, group := range *sess.Kube.ImpersonateGroup {
		flags = append(flags, [2]string{"as-group", group})
	}
	if verb != "" {
		words, flags = append(words, "daemongate", verb), append(flags, [2]string{"config", sess.ConfigPath}, [2]string{"daemongate-namespace", sess.SystemNamespace})
	}
	for _, flag := range flags {
		if flag[1] != "" {
			words = append(words, "--"+flag[0]+"='"+strings.ReplaceAll(flag[1], "'", `'\''`)+"'")
		}
	}
	return strings.Join(words, " ")
}
