package override

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1apply "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/daemongate/daemongate/internal/cli/output"
	"github.com/daemongate/daemongate/internal/cli/session"
	"github.com/daemongate/daemongate/internal/install/overrides"
	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/policy"
)

type report struct {
	session.Origin
	Opened []overrides.Entry `json:"opened,omitempty"`
	Closed []overrides.Entry `json:"closed,omitempty"`
	// Remaining are the other overrides that are in force.
	Remaining []overrides.Entry `json:"remaining"`
}

func (r *report) Draw(s *output.Screen) {
	for _, e := range r.Opened {
		s.Line(fmt.Sprintf("Opened %s until %s.", e.Selection, e.Until.UTC().Format(time.RFC3339)))
	}
	for _, e := range r.Closed {
		s.Line(fmt.Sprintf("Closed %s.", e.Selection))
	}
	if len(r.Opened)+len(r.Closed) == 0 {
		s.Line("No override has that selection.")
	}
	for _, e := range r.Remaining {
		s.Line(fmt.Sprintf("Still open: %s.", e.Selection))
	}
}

func open(ctx context.Context, sess *session.Session, entry overrides.Entry) error {
	src, stored, err := read(ctx, sess)
	if err != nil {
		return err
	}
	if _, err := entry.Compile(src.AgentNames(), sess.Clock.Now()); err != nil {
		return fmt.Errorf("%w; kubectl daemongate status lists the agents", err)
	}
	r := &report{Origin: src.Origin, Opened: []overrides.Entry{entry}}
	r.Warnings = append(r.Warnings, unmatched(ctx, sess, entry.Selection)...)
	entry.By = "unknown"
	if self, err := sess.Client.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{}); err == nil {
		entry.By = self.Status.UserInfo.Username
	}
	text, err := json.Marshal(entry)
	if err != nil {
		return err
	}
	// RBAC cannot limit create by name, so use server-side apply. Each key has its own field manager, so that the other keys stay.
	namespace, key := sess.OverridesNamespace(src), entry.Key()
	if _, err := sess.Client.CoreV1().ConfigMaps(namespace).Apply(ctx, corev1apply.ConfigMap(overrides.Name, namespace).WithData(map[string]string{key: string(text)}),
		metav1.ApplyOptions{FieldManager: "daemongate-" + key, Force: true}); err != nil {
		return adviseOnRights(err)
	}
	if err := remove(ctx, sess, src, slices.DeleteFunc(stored.Expired, func(expired string) bool { return expired == key })); err != nil {
		r.Warnings = append(r.Warnings, "could not delete the expired entries: "+err.Error())
	}
	delete(stored.InForce, key)
	r.Opened[0], r.Remaining = entry, inOrder(stored.InForce)
	return sess.Print(r)
}

// unmatched says which parts of the selection match nothing. It drops errors: in an emergency only the write may fail the command.
func unmatched(ctx context.Context, sess *session.Session, s overrides.Selection) (warnings []string) {
	nodes := sess.Client.CoreV1().Nodes()
	if s.Node != "" {
		if _, err := nodes.Get(ctx, s.Node, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			warnings = append(warnings, fmt.Sprintf("there is no node %q yet", s.Node))
		}
	} else if found, err := nodes.List(ctx, metav1.ListOptions{LabelSelector: s.Selector, Limit: 1}); err == nil && len(found.Items) == 0 && found.Continue == "" {
		warnings = append(warnings, "no node matches yet")
	}
	if namespace, name, isDaemonSet := strings.Cut(s.Agent, "/"); isDaemonSet {
		if ds, err := sess.Client.AppsV1().DaemonSets(namespace).Get(ctx, name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			warnings = append(warnings, fmt.Sprintf("there is no DaemonSet %q", s.Agent))
		} else if err == nil && kube.IsCSINodePlugin(&ds.Spec.Template.Spec) && policy.PresetOf(ds) == nil {
			warnings = append(warnings, "unless an agent lists this CSI driver, its pods wait for the agent csi: open that with --agent csi")
		}
	}
	return warnings
}

func closeOverrides(ctx context.Context, sess *session.Session, chosen overrides.Selection) error {
	src, stored, err := read(ctx, sess)
	if err != nil {
		return err
	}
	closed, keys := map[string]overrides.Entry{}, stored.Expired
	if chosen == (overrides.Selection{Agent: policy.AllAgents}) {
		keys = slices.AppendSeq(keys, maps.Keys(stored.Faults))
	}
	for key, e := range stored.InForce {
		anyNodes := chosen.Node == "" && chosen.Selector == ""
		if (chosen.Agent == policy.AllAgents || chosen.Agent == e.Agent) && (anyNodes || (chosen.Node == e.Node && chosen.Selector == e.Selector)) {
			closed[key], keys = e, append(keys, key)
			delete(stored.InForce, key)
		}
	}
	if err := remove(ctx, sess, src, keys); err != nil {
		return adviseOnRights(err)
	}
	return sess.Print(&report{Origin: src.Origin, Closed: inOrder(closed), Remaining: inOrder(stored.InForce)})
}

func read(ctx context.Context, sess *session.Session) (*session.Source, overrides.Contents, error) {
	src, err := sess.Open(ctx)
	if err != nil {
		return nil, overrides.Contents{}, err
	}
	if !src.IsInstalled() && sess.ConfigPath == "" {
		return nil, overrides.Contents{}, errors.New("no installation of daemongate was found; name its namespace with --daemongate-namespace, or its configuration with --config")
	}
	stored, err := sess.Overrides(ctx, src)
	return src, stored, adviseOnRights(err)
}

func remove(ctx context.Context, sess *session.Session, src *session.Source, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	gone := map[string]*string{}
	for _, key := range keys {
		gone[key] = nil
	}
	patch, err := json.Marshal(map[string]map[string]*string{"data": gone})
	if err == nil {
		_, err = sess.Client.CoreV1().ConfigMaps(sess.OverridesNamespace(src)).Patch(ctx, overrides.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	return err
}

func adviseOnRights(err error) error {
	if apierrors.IsForbidden(err) {
		return errors.New("you may not change the ConfigMap " + overrides.Name + "; ask to be added to rbac.operators in daemongate's chart")
	}
	return err
}

func inOrder(entries map[string]overrides.Entry) []overrides.Entry {
	sorted := slices.AppendSeq([]overrides.Entry{}, maps.Values(entries))
	slices.SortFunc(sorted, func(a, b overrides.Entry) int { return cmp.Compare(a.String(), b.String()) })
	return sorted
}
