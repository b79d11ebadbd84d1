package infer

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/utils/ptr"
)

// securityProfile: a pod with a Localhost seccomp or AppArmor profile needs the DaemonSets that write the node's directory of such profiles.
type securityProfile struct{}

const seccomp, appArmor = "seccomp", "AppArmor"

func (securityProfile) Offers(s Source) (offers []Clue) {
	for _, mount := range hostMounts(s.spec()) {
		offer := func(key string) {
			offers = append(offers, Clue{Key: key, Evidence: "and " + nameOf(s.DaemonSet) + " writes such profiles to " + mount.onNode})
		}
		// The path in the container counts too, since the path on the node may differ from the usual one by a symlink.
		has := func(part string) bool {
			return strings.Contains(mount.onNode, part) || strings.Contains(mount.inContainer, part)
		}
		own := slices.DeleteFunc(localProfiles(s.DaemonSet.Spec.Template.Annotations, s.spec()), func(p profile) bool { return p.kind != seccomp })
		switch {
		case !mount.writable:
			// A loader hands its profiles to the kernel, and only reads those that they include.
			if mount.onNode == "/etc/apparmor.d" {
				offers = append(offers, Clue{Key: appArmor, Evidence: "and " + nameOf(s.DaemonSet) + " loads such profiles with " + mount.onNode})
			}
		case has("/security-profiles-operator"):
			offer(seccomp)
			offer(appArmor)
		case strings.HasSuffix(mount.onNode, "/kubelet/seccomp") && len(own) > 0:
			// The DaemonSet installs the profiles that it runs with, as a monitoring agent does. Only pods with those profiles wait for it.
			for _, p := range own {
				offer(p.kind + "/" + p.name)
			}
		case has("/kubelet/seccomp"):
			offer(seccomp)
		case has("/apparmor.d"), has("/kernel/security/apparmor"):
			offer(appArmor)
		}
	}
	return offers
}

func (securityProfile) Uses(pod *corev1.Pod) (uses []Clue) {
	for _, p := range localProfiles(pod.Annotations, &pod.Spec) {
		evidence := fmt.Sprintf("has the Localhost %s profile %q", p.kind, p.name)
		uses = append(uses, Clue{Key: p.kind, Evidence: evidence}, Clue{Key: p.kind + "/" + p.name, Evidence: evidence})
	}
	return uses
}

type profile struct{ kind, name string }

func localProfiles(annotations map[string]string, spec *corev1.PodSpec) (profiles []profile) {
	add := func(s *corev1.SeccompProfile, a *corev1.AppArmorProfile) {
		if s != nil && s.Type == corev1.SeccompProfileTypeLocalhost {
			profiles = append(profiles, profile{seccomp, ptr.Deref(s.LocalhostProfile, "")})
		}
		if a != nil && a.Type == corev1.AppArmorProfileTypeLocalhost {
			profiles = append(profiles, profile{appArmor, ptr.Deref(a.LocalhostProfile, "")})
		}
	}
	if context := spec.SecurityContext; context != nil {
		add(context.SeccompProfile, context.AppArmorProfile)
	}
	for container := range podutil.ContainerIter(spec, podutil.InitContainers|podutil.Containers) {
		if context := container.SecurityContext; context != nil {
			add(context.SeccompProfile, context.AppArmorProfile)
		}
		if name, isLocal := strings.CutPrefix(annotations[corev1.DeprecatedAppArmorBetaContainerAnnotationKeyPrefix+container.Name], "localhost/"); isLocal {
			profiles = append(profiles, profile{appArmor, name})
		}
	}
	return profiles
}
