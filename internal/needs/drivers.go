package needs

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/internal/kube"
)

// mayUseCSI reports whether the pod could have a CSI volume. It is false for the many pods whose volumes the kubelet serves itself.
func mayUseCSI(pod *corev1.Pod) bool {
	for i := range pod.Spec.Volumes {
		if v := &pod.Spec.Volumes[i]; v.Projected == nil && v.ConfigMap == nil && v.Secret == nil && v.EmptyDir == nil && v.HostPath == nil {
			return true
		}
	}
	return false
}

// mayMountFor reports whether the pod is a CSI driver's node plugin, and the agent has a volume that could need it.
func (s *subject) mayMountFor(agent int) bool {
	mounts := func(ds *appsv1.DaemonSet) bool {
		return slices.ContainsFunc(ds.Spec.Template.Spec.Volumes, func(v corev1.Volume) bool {
			return v.CSI != nil || v.PersistentVolumeClaim != nil || v.Ephemeral != nil
		})
	}
	return s.owner != nil && kube.IsCSINodePlugin(&s.pod.Spec) && slices.ContainsFunc(s.daemonSetsOf(&s.Policy.Agents[agent]), mounts)
}

func (s *subject) usesUnnamedDriver() (uses bool, rule string) {
	drivers := s.unnamedDrivers()
	if len(drivers) == 0 {
		return false, "no volume uses a CSI driver that no other agent covers"
	}
	return true, "its volumes use " + strings.Join(drivers, ", ")
}

// unnamedDrivers returns the pod's CSI drivers that no installed agent names, sorted.
func (s *subject) unnamedDrivers() (drivers []string) {
	for i := range s.pod.Spec.Volumes {
		volume := &s.pod.Spec.Volumes[i]
		// A volume that cannot be looked up is skipped. The scheduler leaves such a pod Pending, and PreBind works out its needs again.
		if driver, _ := s.driverOf(volume); driver != "" && driver != anyDriver && !s.isNamed(driver) && s.isCSI(volume, driver) {
			drivers = append(drivers, driver)
		}
	}
	slices.Sort(drivers)
	return slices.Compact(drivers)
}

func (s *subject) isNamed(driver string) bool {
	for i := range s.Policy.Agents {
		if agent := &s.Policy.Agents[i]; agent.CSIDriver == driver && (!agent.Optional || s.among.Has(i) || (s.Agents != nil && s.Agents.Installed().Has(i))) {
			return true
		}
	}
	return false
}

// isCSI reports whether the volume's driver is a CSI driver.
// Only an unbound claim needs the lookup: its provisioner may be something else, and never appear in a CSINode.
func (s *subject) isCSI(volume *corev1.Volume, driver string) bool {
	name := ClaimName(s.pod, volume)
	if claim, err := s.Claims.PersistentVolumeClaims(s.pod.Namespace).Get(name); name == "" || (err == nil && claim.Spec.VolumeName != "") {
		return true
	}
	if s.CSIDrivers == nil {
		return false
	}
	_, err := s.CSIDrivers.Get(driver)
	return err == nil
}
