package session

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/cli-runtime/pkg/genericclioptions"
)

func TestAPrintedCommandRunsAsTheSameUserAndHasNoSecret(t *testing.T) {
	sess := &Session{Kube: genericclioptions.NewConfigFlags(false), SystemNamespace: "gate"}
	*sess.Kube.AuthInfoName, *sess.Kube.Impersonate, *sess.Kube.ImpersonateGroup, *sess.Kube.BearerToken = "me", "on-call", []string{"a", "b"}, "secret"
	const who = " --user='me' --as='on-call' --as-group='a' --as-group='b'"
	assert.Equal(t, "kubectl"+who, sess.Command(""))
	assert.Equal(t, "kubectl daemongate status"+who+" --daemongate-namespace='gate'", sess.Command("status"))
}
