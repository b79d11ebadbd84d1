package preflight

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/install/autoscaler"
	"github.com/daemongate/daemongate/internal/install/placeholders"
)

// checkAutoscaler finds a Cluster Autoscaler that would count on closed nodes, or that would not see daemongate's pods.
func (c *checker) checkAutoscaler(ctx context.Context) error {
	writesStatus, err := c.autoscalerWritesStatus(ctx)
	if err != nil {
		return err
	}
	isInstalled := c.checkAutoscalerFlags()
	allKarpenters := len(c.nodes) > 0 && !slices.ContainsFunc(c.nodes, func(node *corev1.Node) bool { return node.Labels[poolLabel] == "" })
	if (!writesStatus && !isInstalled) || allKarpenters {
		return nil
	}
	const kind, harm = "NoPlaceholders", "Cluster Autoscaler would drain pods towards a stuck node, and add none in its place."
	_, err = c.Client.CoreV1().ConfigMaps(placeholders.Namespace).Get(ctx, placeholders.Namespace, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		c.find(kind, "", harm, "Take clusterAutoscaler.placeholders=false out of daemongate's values, and upgrade without --reuse-values.")
	case err != nil:
		return err
	case !writesStatus:
		c.find(kind, "", "Cluster Autoscaler is installed, but writes no ConfigMap cluster-autoscaler-status, so the controller does not know of it. "+harm,
			"Leave its flags --write-status-configmap and --status-config-map-name at their defaults, and see that it runs.")
	case !c.ControllerRuns():
		c.find(kind, "", "daemongate-controller is not seen to run. "+harm, fmt.Sprintf("See why: kubectl get -n %s deployments,pods", c.Namespace))
	}
	return nil
}

func (c *checker) autoscalerWritesStatus(ctx context.Context) (bool, error) {
	list, err := c.Client.CoreV1().ConfigMaps(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: autoscaler.Selector})
	if err != nil {
		return false, err
	}
	var statuses []*corev1.ConfigMap
	for i := range list.Items {
		statuses = append(statuses, &list.Items[i])
	}
	return autoscaler.Find(statuses, time.Now()) != nil, nil
}

// checkAutoscalerFlags adds a finding if Cluster Autoscaler's --allowed-scheduler-names lacks one of daemongate's names.
// It returns whether Cluster Autoscaler is among the cluster's workloads.
func (c *checker) checkAutoscalerFlags() (isInstalled bool) {
	for _, w := range c.workloads {
		for _, container := range w.next.Spec.Containers {
			if !autoscalerImage.MatchString(container.Image) {
				continue
			}
			isInstalled = true
			var allowed []string
			for _, flag := range allowedSchedulers.FindAllStringSubmatch(strings.Join(slices.Concat(container.Command, container.Args), " "), -1) {
				allowed = append(allowed, strings.Split(flag[1], ",")...)
			}
			wanted := sets.New(placeholders.SchedulerName)
			for _, profile := range c.Config.Profiles {
				wanted.Insert(profile.SchedulerName)
			}
			if lacking := strings.Join(sets.List(wanted.Delete(allowed...)), ","); len(allowed) > 0 && lacking != "" {
				c.find("SchedulerNotAllowed", w.String(), "Cluster Autoscaler ignores the pods of "+lacking+". It adds no node for them, and takes their nodes for empty.",
					"Add "+lacking+" to its flag --allowed-scheduler-names.")
			}
		}
	}
	return isInstalled
}

var (
	autoscalerImage   = regexp.MustCompile(`(^|/)cluster-autoscaler(-[a-z0-9]+)?([:@]|$)`)
	allowedSchedulers = regexp.MustCompile(`--allowed-scheduler-names[= ]["']?([a-z0-9][-a-z0-9.,]*)`)
)
