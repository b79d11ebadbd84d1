package infer

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"

	"github.com/daemongate/daemongate/internal/config/presets"
	"github.com/daemongate/daemongate/test/build"
)

// example is a DaemonSet's template, a pod, and whether the pod needs that DaemonSet.
type example struct {
	agent, pod build.PodBuilder
	needs      bool
}

func agent() build.PodBuilder { return build.Pod("tools/agent") }

func app() build.PodBuilder { return build.Pod("shop/app") }

func find(rule string, agent, pod build.PodBuilder) []Match {
	ds, index := agent.DaemonSet(), NewIndex(rule)
	source := Source{DaemonSet: ds, Services: []*corev1.Service{build.LocalService(ds)}}
	for _, offer := range Offers(rule, source) {
		index.Add(source, offer)
	}
	return index.Find(pod.Pod)
}

func check(t *testing.T, rule string, examples map[string]example) {
	t.Helper()
	for name, e := range examples {
		assert.Equal(t, e.needs, len(find(rule, e.agent, e.pod)) == 1, name)
	}
}

func ofType(kind corev1.HostPathType) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Spec.Volumes[0].HostPath.Type = &kind }
}

func TestEachPresetThatIsInferredHasARule(t *testing.T) {
	var names []string
	for _, preset := range presets.Detected() {
		if preset.Rule != "" {
			names = append(names, preset.Rule)
		}
	}
	assert.ElementsMatch(t, slices.Collect(maps.Keys(rules)), names)
}

func TestCNIPlugin(t *testing.T) {
	check(t, CNIPlugin, map[string]example{
		"a chained plugin":          {agent().Writes("/etc/cni/net.d/"), app(), true},
		"a CNI on the host network": {agent().HostNetwork().Writes("/etc/cni/net.d"), app(), true},
		"k3s":                       {agent().Writes("/var/lib/rancher/k3s/agent/etc/cni/net.d"), app(), true},
		"behind Multus":             {agent().Writes("/etc/cni/multus/net.d"), app(), true},
		"a scanner that only reads": {agent().Mounts("/etc/cni/net.d"), app(), false},
		"binaries alone":            {agent().Writes("/opt/cni/bin"), app(), false},
		"all of /etc":               {agent().Writes("/etc"), app(), false},
		"a pod on the host network": {agent().Writes("/etc/cni/net.d"), app().HostNetwork(), false},
	})
}

func TestHostPath(t *testing.T) {
	examples := map[string]example{
		"the same directory":       {agent().Writes("/var/tracer"), app().Mounts("/var/tracer/"), true},
		"a socket in it":           {agent().Writes("/var/run/tracer"), app().Mounts("/run/tracer/api.sock"), true},
		"a longer name":            {agent().Writes("/var/tracer"), app().Mounts("/var/tracer2"), false},
		"its parent":               {agent().Writes("/var/tracer"), app().Mounts("/var"), false},
		"one that it only reads":   {agent().Mounts("/var/tracer"), app().Mounts("/var/tracer"), false},
		"a driver's socket":        {agent().Writes("/var/lib/kubelet/plugins/disk"), app().Mounts("/var/lib/kubelet/plugins/disk/csi.sock"), true},
		"one that it adds to /etc": {agent().Writes("/etc/tracer").With(ofType(corev1.HostPathDirectoryOrCreate)), app().Mounts("/etc/tracer"), true},
		"a drop-in directory":      {agent().Writes("/var/lib/features.d"), app().Mounts("/var/lib/features.d"), false},
		"a file":                   {agent().Writes("/run/state").With(ofType(corev1.HostPathFileOrCreate)), app().Mounts("/run/state"), false},
	}
	for system := range strings.FieldsSeq(`/ /var/run /var/log /var/log/pods /var/lib/kubelet/pods /var/lib/k0s/kubelet /etc/localtime /usr/share/zoneinfo /dev/infiniband
		/sys/fs/bpf /run/xtables.lock /var/run/docker.sock /run/containerd /run/k0s /run/nri /var/lib/dpkg /opt/cni/bin /tmp C:\\var`) {
		examples[system] = example{agent().Writes(system), app().Mounts(system), false}
	}
	check(t, HostPath, examples)
	assert.Equal(t, "mounts /var/tracer/lib, which tools/agent writes", find(HostPath, agent().Writes("/var/tracer"), app().Mounts("/var/tracer/lib"))[0].Evidence)
}

func TestSecurityProfile(t *testing.T) {
	const profiles = "/var/lib/kubelet/seccomp"
	armoured := func() build.PodBuilder {
		return app().With(func(pod *corev1.Pod) {
			pod.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{AppArmorProfile: &corev1.AppArmorProfile{Type: corev1.AppArmorProfileTypeLocalhost}}
		})
	}
	check(t, SecurityProfile, map[string]example{
		"an installer":                   {agent().Writes(profiles), app().Seccomp("app.json"), true},
		"one with a profile itself":      {agent().Writes(profiles + "/operator").Seccomp("own.json"), app().Seccomp("app.json"), true},
		"one that installs only that":    {agent().Writes(profiles).Seccomp("own.json"), app().Seccomp("app.json"), false},
		"a pod that shares it":           {agent().Writes(profiles).Seccomp("own.json"), app().Seccomp("own.json"), true},
		"a pod with no profile":          {agent().Writes(profiles), app(), false},
		"AppArmor":                       {agent().Writes("/etc/apparmor.d"), armoured(), true},
		"a loader of AppArmor's":         {agent().Mounts("/etc/apparmor.d"), armoured(), true},
		"a reader of seccomp's":          {agent().Mounts(profiles), app().Seccomp("app.json"), false},
		"the other kind's installer":     {agent().Writes(profiles), armoured(), false},
		"the Security Profiles Operator": {agent().Writes("/var/lib/security-profiles-operator"), armoured(), true},
	})
}

func TestLocalEndpoint(t *testing.T) {
	listens, neighbour := agent().HostPort(8125), func() build.PodBuilder { return build.Pod("tools/app") }
	exploding := app().Env("V0", strings.Repeat("x", 100))
	for i := range 40 {
		exploding.Env(fmt.Sprint("V", i+1), strings.Repeat(fmt.Sprintf("$(V%d)", i), 10))
	}
	check(t, LocalEndpoint, map[string]example{
		"a URL":                         {agent(), app().Env("OTLP", "http://agent.tools.svc:4317/v1"), true},
		"the full name":                 {agent(), app().Env("X", "agent.tools.svc.cluster.local."), true},
		"the short name, in an option":  {agent(), app().Env("OPTS", "-Xmx1g -Dhost=agent.tools"), true},
		"the bare name, next door":      {agent(), neighbour().Env("X", "agent:4317"), true},
		"the same, as a host":           {agent(), neighbour().Env("AGENT_HOST", "agent"), true},
		"the bare name, elsewhere":      {agent(), app().Env("X", "agent:4317"), false},
		"just a word":                   {agent(), neighbour().Env("ROLE", "agent"), false},
		"a host on the internet":        {agent(), app().Env("X", "https://agent.tools.example.com"), false},
		"an exception from the proxy":   {agent(), app().Env("NO_PROXY", "agent.tools.svc"), false},
		"the node's address and a port": {listens, app().Env("IP", "status.hostIP").Env("X", "udp://$(IP):8125"), true},
		"the same for IPv6, in steps":   {listens, app().Env("IP", "status.hostIP").Env("P", "8125").Env("X", "[$(IP)]:$(P)"), true},
		"a variable for each":           {listens, app().Env("STATSD_HOST", "status.hostIP").Env("STATSD_PORT", "8125"), true},
		"other names for the two":       {listens, app().Env("TRACE_HOSTNAME", "status.hostIP").Env("TRACE_PORT", "8125"), true},
		"left for a shell to expand":    {listens, app().Env("IP", "status.hostIP").Env("X", "udp://${IP}:8125"), true},
		"after many options":            {agent(), app().Env("OPTS", strings.Repeat("-Dfile.encoding=8 ", 12)+"-Dto=http://agent.tools.svc"), true},
		"an e-mail address":             {agent(), neighbour().Env("ADMIN", "ops@agent"), false},
		"a user in a URL":               {agent(), neighbour().Env("X", "redis://ops@agent/0"), true},
		"an absolute name":              {agent(), app().Env("X", "https://agent.tools./"), false},
		"another port":                  {listens, app().Env("IP", "status.hostIP").Env("X", "$(IP):81250"), false},
		"the address alone":             {listens, app().Env("HOST_IP", "status.hostIP").Env("PORT", "8125"), false},
		"variables that explode":        {listens, exploding, false},
	})
}

func TestNoPodMakesTheRulesSlow(t *testing.T) {
	pod := app().Env("IP", "status.hostIP")
	for i := range 10000 {
		pod.Env(fmt.Sprintf("A_%d_HOST", i), "$(IP)").Env(fmt.Sprintf("A_%d_PORT", i), "1").Mounts(strings.Repeat("/a", i%200+1))
	}
	assert.Less(t, len(localEndpoint{}.Uses(pod.Pod)), 2*mostItems*mostInAValue)
	assert.Less(t, len(hostPath{}.Uses(pod.Pod)), mostItems*longestPath/2)
	assert.Len(t, localEndpoint{}.Uses(app().Env("X", strings.Repeat("//a", 170)).Pod), mostInAValue)
}

func TestDevicePlugin(t *testing.T) {
	plugin := agent().Writes("/var/lib/kubelet/device-plugins")
	check(t, DevicePlugin, map[string]example{
		"an extended resource": {plugin, app().Extended("example.com/nic"), true},
		"CPU alone":            {plugin, app().CPU("1"), false},
		"an exporter":          {agent().Writes("/var/lib/kubelet/pod-resources"), app().Extended("example.com/nic"), false},
	})
}
