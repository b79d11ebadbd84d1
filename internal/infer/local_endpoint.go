package infer

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	podutil "k8s.io/kubernetes/pkg/api/v1/pod"
	"k8s.io/kubernetes/third_party/forked/golang/expansion"
	"k8s.io/utils/ptr"
)

// localEndpoint: a pod needs the DaemonSet that it dials on its own node,
// by a Service with internalTrafficPolicy Local, or by the node's address and a host port.
type localEndpoint struct{}

// IsNodeLocal reports whether the Service sends a pod's traffic only to its own node.
func IsNodeLocal(service *corev1.Service) bool {
	return ptr.Deref(service.Spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal &&
		len(service.Spec.Selector) > 0 && service.Spec.ClusterIP != corev1.ClusterIPNone
}

func (localEndpoint) Offers(s Source) (offers []Clue) {
	for _, service := range s.Services {
		if labels.SelectorFromValidatedSet(service.Spec.Selector).Matches(labels.Set(s.DaemonSet.Spec.Template.Labels)) {
			key, evidence := service.Name+"."+service.Namespace, "a node-local Service of "+nameOf(s.DaemonSet)
			offers = append(offers, Clue{Key: key, Evidence: evidence, Chosen: true}, Clue{Key: key + inPassing, Evidence: evidence})
		}
	}
	for container := range podutil.ContainerIter(s.spec(), podutil.InitContainers|podutil.Containers) {
		for _, port := range container.Ports {
			if port.HostPort != 0 || s.spec().HostNetwork {
				offers = append(offers, Clue{Key: fmt.Sprint(":", cmp.Or(port.HostPort, port.ContainerPort)), Evidence: "where " + nameOf(s.DaemonSet) + " listens"})
			}
		}
	}
	return offers
}

// inPassing is added to the key of a dotted name that may not be an address, such as "config.yaml". Only a trusted DaemonSet
// or an agent's matches such a key, so that a tenant's Service "config" in a namespace "yaml" holds no pod back.
const inPassing = "?"

// nodeAddress stands for status.hostIP in a value. No host name has such characters.
const nodeAddress = "<node>"

var (
	nodePort = regexp.MustCompile(nodeAddress + `\]?:(\d+)`)
	// hostName captures a leading "//" or "@", the name, and the start of a port.
	hostName = regexp.MustCompile(`(//|@)?([a-z0-9][-a-z0-9.]*)(:\d)?`)
	// addressVariable matches the names of variables that hold a host, even if the value has no scheme or port.
	addressVariable = regexp.MustCompile(`(?i)(HOST|HOSTNAME|ADDR|ADDRESS|ENDPOINT|SERVER)$`)
	// braced matches ${NAME}, which the kubelet leaves for the container's shell or framework to expand.
	braced = regexp.MustCompile(`\$\{(\w+)\}`)
)

// longestValue is far longer than any address. It keeps a certificate from being searched, and variables from expanding without end.
const longestValue, mostInAValue = 512, 32

func (localEndpoint) Uses(pod *corev1.Pod) (uses []Clue) {
	budget := mostItems
	for container := range podutil.ContainerIter(&pod.Spec, podutil.InitContainers|podutil.Containers) {
		env := container.Env[:min(len(container.Env), budget)]
		budget -= len(env)
		values := valuesOf(env)
		for _, variable := range env {
			uses = append(uses, portsIn(variable.Name, values)...)
			uses = append(uses, servicesIn(variable.Name, values[variable.Name], pod.Namespace)...)
		}
	}
	return uses
}

func valuesOf(env []corev1.EnvVar) map[string]string {
	values := map[string]string{}
	for _, variable := range env {
		if from := variable.ValueFrom; from != nil && from.FieldRef != nil && strings.HasPrefix(from.FieldRef.FieldPath, "status.hostIP") {
			values[variable.Name] = nodeAddress
		} else if len(variable.Value) <= longestValue && !strings.EqualFold(variable.Name, "no_proxy") {
			if value := expansion.Expand(braced.ReplaceAllString(variable.Value, "$$($1)"), expansion.MappingFuncFor(values)); len(value) <= longestValue {
				values[variable.Name] = value
			}
		}
	}
	return values
}

func portsIn(name string, values map[string]string) (uses []Clue) {
	var ports []string
	for _, match := range nodePort.FindAllStringSubmatch(values[name], mostInAValue) {
		ports = append(ports, match[1])
	}
	// The port may have a variable of its own, as DD_DOGSTATSD_PORT does beside DD_AGENT_HOST.
	if family, _, _ := strings.Cut(name, "_"); values[name] == nodeAddress && (addressVariable.MatchString(name) || strings.HasSuffix(name, "_IP")) {
		for other, value := range values {
			if strings.HasPrefix(other, family+"_") && strings.HasSuffix(other, "_PORT") {
				ports = append(ports, value)
			}
		}
	}
	slices.Sort(ports)
	for _, port := range ports[:min(len(ports), mostInAValue)] {
		uses = append(uses, Clue{Key: ":" + port, Evidence: fmt.Sprintf("has port %s of its node in %.100q", port, name)})
	}
	return uses
}

func servicesIn(name, value, namespace string) (uses []Clue) {
	for _, match := range hostName.FindAllStringSubmatch(value, -1) {
		host, absolute := strings.CutSuffix(match[2], ".")
		parts := strings.Split(host, ".")
		// Outside a URL, "@" is more likely part of an e-mail address.
		inURL := match[1] != "" && strings.Contains(value, "//")
		isAddress := inURL || match[3] != "" || (match[2] == value && addressVariable.MatchString(name))
		switch {
		case len(uses) == mostInAValue:
			return uses
		case absolute && len(parts) <= 2:
			continue
		case len(parts) == 1 && isAddress:
			parts = append(parts, namespace)
		case len(parts) == 1, len(parts) > 2 && parts[2] != "svc":
			continue
		}
		service := parts[0] + "." + parts[1]
		use := Clue{Key: service, Evidence: fmt.Sprintf("has %s in %.100q", service, name)}
		if !isAddress && len(parts) == 2 {
			use.Key += inPassing
		}
		uses = append(uses, use)
	}
	return uses
}
