package prepull

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/daemongate/daemongate/internal/kube"
	"github.com/daemongate/daemongate/internal/policy"
)

// systemDaemonSets are those whose images come before any workload's.
type systemDaemonSets struct {
	all []types.NamespacedName
	// mirrors are registry mirrors. They must be ready too, or a pull would bypass them.
	mirrors []types.NamespacedName
}

// systemDaemonSets returns the agents' DaemonSets and those that they may depend on: others in their namespaces or kube-system, such as
// kube-proxy, and CSI drivers. It leaves out what a tenant could have made, since one DaemonSet with a bad image would stop all pulling.
func (p *Prepuller) systemDaemonSets() (system systemDaemonSets) {
	all, _ := p.Caches.DaemonSets.List(labels.Everything())
	all = slices.DeleteFunc(all, func(ds *appsv1.DaemonSet) bool {
		standing, agents := p.Tracker.Standing(ds)
		return ds.DeletionTimestamp != nil || (standing != policy.Trusted && agents.IsEmpty())
	})
	namespaces := sets.New(metav1.NamespaceSystem)
	for _, ds := range all {
		if _, agents := p.Tracker.Standing(ds); !agents.IsEmpty() {
			namespaces.Insert(ds.Namespace)
		}
	}
	for _, ds := range all {
		name, preset := types.NamespacedName{Namespace: ds.Namespace, Name: ds.Name}, policy.PresetOf(ds)
		if namespaces.Has(ds.Namespace) || preset != nil || kube.IsCSINodePlugin(&ds.Spec.Template.Spec) {
			system.all = append(system.all, name)
		}
		if preset != nil && preset.Name == "spegel" {
			system.mirrors = append(system.mirrors, name)
		}
	}
	return system
}
