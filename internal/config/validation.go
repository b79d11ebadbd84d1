package config

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/daemongate/daemongate/internal/config/spelling"
)

const (
	// MaxAgents is the most that a configuration may list. The detected presets come on top.
	MaxAgents = 64
	// A name goes into metric labels and events.
	maxNameLength = 63
	// The framework ends any wait in Permit after 15 minutes; ours must end first.
	maxHoldTimeout = 10 * time.Minute
	// Shorter holds would keep the scheduler spinning.
	minHoldTimeout = 100 * time.Millisecond
)

// Validate checks args whose presets have been filled in.
func Validate(args Args, path *field.Path) field.ErrorList {
	errs := slices.Concat(
		oneOf(nilIfEmpty(args.APIVersion), path.Child("apiVersion"), APIVersion),
		oneOf(nilIfEmpty(args.Kind), path.Child("kind"), Kind),
		oneOf(args.Mode, path.Child("mode"), Enforce, Audit),
		notNegative(args.HoldTimeout, path.Child("holdTimeout")),
		notNegative(args.PreemptAfter, path.Child("preemptAfter")),
		notNegative(args.DaemonSetRoom, path.Child("daemonSetRoom")),
		positive(args.StuckAfter, path.Child("stuckAfter")),
		validateAgents(args.Agents, path.Child("agents")),
	)
	if hold := ptr.Deref(args.HoldTimeout, metav1.Duration{}).Duration; hold > maxHoldTimeout || (hold > 0 && hold < minHoldTimeout) {
		errs = append(errs, field.Invalid(path.Child("holdTimeout"), hold.String(), "must be from 100ms to 10m, or 0s to filter only"))
	}
	if args.Agents == nil && !ptr.Deref(args.Detect, true) && len(args.AgentNamespaces) == 0 {
		errs = append(errs, field.Required(path.Child("agents"), "with detect set to false, nothing would be gated"))
	}
	if args.Prepull != nil {
		errs = append(errs, required(args.Prepull.Namespace, path.Child("prepull", "namespace"), validation.IsDNS1123Label, "the pullers' own, such as daemongate-prepull")...)
	}
	for i, namespace := range args.AgentNamespaces {
		errs = append(errs, validateNamespace(namespace, path.Child("agentNamespaces").Index(i))...)
	}
	for i, key := range args.IgnoreTaints {
		check := validation.IsQualifiedName
		prefix, wildcard := strings.CutSuffix(key, "/*")
		if wildcard {
			check = validation.IsDNS1123Subdomain
		}
		if len(check(prefix)) > 0 {
			errs = append(errs, field.Invalid(path.Child("ignoreTaints").Index(i), key,
				`must be a taint's key, such as "example.com/starting", or a prefix, such as "example.com/*"`))
		}
	}
	return errs
}

func validateAgents(agents []Agent, path *field.Path) field.ErrorList {
	if agents != nil && len(agents) == 0 {
		return field.ErrorList{field.Required(path, "list an agent, or leave the field out")}
	}
	if len(agents) > MaxAgents {
		return field.ErrorList{field.TooMany(path, len(agents), MaxAgents)}
	}
	var errs field.ErrorList
	names := sets.New[string]()
	for i, agent := range agents {
		errs = append(errs, validateAgent(agent, path.Index(i))...)
		if ptr.Deref(agent.CSIDriver, "") == AnyDriver && slices.ContainsFunc(agents[:i], func(a Agent) bool { return ptr.Deref(a.CSIDriver, "") == AnyDriver }) {
			errs = append(errs, field.Duplicate(path.Index(i).Child("csiDriver"), AnyDriver))
		}
		if agent.Name != "" && names.Has(agent.Name) {
			errs = append(errs, field.Duplicate(path.Index(i).Child("name"), agent.Name))
		}
		names.Insert(agent.Name)
	}
	return errs
}

func validateAgent(agent Agent, path *field.Path) field.ErrorList {
	errs := slices.Concat(
		required(agent.Name, path.Child("name"), validation.IsDNS1123Subdomain, "give the agent a name, or a preset"),
		validateMatches(agent.DaemonSets, path.Child("daemonSets")),
		validateMatches(agent.Except, path.Child("except")),
		oneOf(agent.Mode, path.Child("mode"), Enforce, Audit),
		oneOf(agent.AfterStartup, path.Child("afterStartup"), StayClosed, FailOpen, Ignore),
		validateSelector(agent.NodeSelector, path.Child("nodeSelector")),
		validateReadyWhen(agent.ReadyWhen, path.Child("readyWhen")),
		oneOf(agent.Nodes, path.Child("nodes"), EligibleNodes, AllNodes),
		notNegative(agent.MinReady, path.Child("minReady")),
		positive(agent.StuckAfter, path.Child("stuckAfter")),
		positive(agent.FailOpenAfter, path.Child("failOpenAfter")),
		positive(agent.MaxNodeAge, path.Child("maxNodeAge")),
	)
	for i := range agent.ExceptNodes {
		errs = append(errs, validateSelector(&agent.ExceptNodes[i], path.Child("exceptNodes").Index(i))...)
	}
	if len(agent.Name) > maxNameLength {
		errs = append(errs, field.TooLong(path.Child("name"), agent.Name, maxNameLength))
	}
	driver := ptr.Deref(agent.CSIDriver, "")
	if driver != "" && driver != AnyDriver {
		// The API server lets a driver's name have capitals.
		errs = append(errs, wellFormed(driver, path.Child("csiDriver"), func(name string) []string {
			return validation.IsDNS1123Subdomain(strings.ToLower(name))
		})...)
	}
	switch {
	case agent.Disabled && agent.Preset == "":
		errs = append(errs, field.Forbidden(path.Child("disabled"), "it takes a preset out of detection: delete an agent of your own instead"))
	case agent.Rule != "":
		if len(agent.DaemonSets) > 0 || driver != "" || agent.ReadyWhen != nil || agent.Nodes != nil || agent.Repair != nil {
			errs = append(errs, field.Forbidden(path, "preset "+agent.Rule+" finds what it waits for by itself, so it takes no daemonSets, csiDriver, readyWhen, nodes or repair"))
		}
	case len(agent.DaemonSets) == 0 && driver == "" && agent.ReadyWhen == nil:
		errs = append(errs, field.Required(path, "one of preset, daemonSets and csiDriver, or readyWhen"))
	case driver == AnyDriver && (len(agent.DaemonSets) > 0 || agent.ReadyWhen != nil || agent.AfterStartup != nil):
		errs = append(errs, field.Forbidden(path.Child("csiDriver"), `"*" goes by the CSINode alone: name a driver to use daemonSets, readyWhen or afterStartup`))
	case len(agent.DaemonSets) == 0 && ptr.Deref(agent.Repair, false):
		errs = append(errs, field.Forbidden(path.Child("repair"), "it needs daemonSets: only a pod's status proves when an agent came back"))
	case len(agent.DaemonSets) == 0 && len(agent.Except) > 0:
		errs = append(errs, field.Forbidden(path.Child("except"), "there are no daemonSets to take matches out of"))
	}
	if agent.Pods != nil {
		errs = append(errs, validateSelector(agent.Pods.Selector, path.Child("pods", "selector"))...)
		errs = append(errs, validateSelector(agent.Pods.NamespaceSelector, path.Child("pods", "namespaceSelector"))...)
	}
	return errs
}

func validateMatches(matches []DaemonSetMatch, path *field.Path) field.ErrorList {
	var errs field.ErrorList
	for i, match := range matches {
		at := path.Index(i)
		errs = append(errs, validateNamespace(match.Namespace, at.Child("namespace"))...)
		if match.Part != "" {
			errs = append(errs, wellFormed(match.Part, at.Child("part"), validation.IsDNS1123Label)...)
		}
		if match.Name != "" {
			errs = append(errs, wellFormed(match.Name, at.Child("name"), validation.IsDNS1123Subdomain)...)
		}
		errs = append(errs, validateSelector(match.Selector, at.Child("selector"))...)
	}
	return errs
}

func validateReadyWhen(when *ReadyWhen, path *field.Path) (errs field.ErrorList) {
	if when == nil {
		return nil
	}
	if len(when.Conditions)+len(when.Labels)+len(when.Pods) == 0 && strings.TrimSpace(when.Expression) == "" {
		return field.ErrorList{field.Required(path, "one of conditions, expression and pods, or labels")}
	}
	for i, condition := range when.Conditions {
		at := path.Child("conditions").Index(i)
		if condition.Type == "" || len(validation.IsQualifiedName(string(condition.Type))) > 0 {
			errs = append(errs, field.Invalid(at.Child("type"), string(condition.Type), `must be a condition's type, such as "example.com/Tuned", with no spaces`))
		}
		if condition.Status != "" {
			errs = append(errs, oneOf(&condition.Status, at.Child("status"), corev1.ConditionTrue, corev1.ConditionFalse, corev1.ConditionUnknown)...)
		}
	}
	for i := range when.Labels {
		errs = append(errs, validateSelector(&when.Labels[i], path.Child("labels").Index(i))...)
	}
	for i, pod := range when.Pods {
		at := path.Child("pods").Index(i)
		errs = slices.Concat(errs, validateNamespace(pod.Namespace, at.Child("namespace")), validateSelector(pod.Selector, at.Child("selector")))
		if pod.Selector == nil || len(pod.Selector.MatchLabels)+len(pod.Selector.MatchExpressions) == 0 {
			errs = append(errs, field.Required(at.Child("selector"), "without one, any Ready pod would do"))
		}
	}
	return errs
}

func validateNamespace(namespace string, path *field.Path) field.ErrorList {
	if namespace == AnyNamespace {
		return nil
	}
	return required(namespace, path, validation.IsDNS1123Label, `a namespace, or "*" for any`)
}

func validateSelector(selector *metav1.LabelSelector, path *field.Path) field.ErrorList {
	return metav1validation.ValidateLabelSelector(selector, metav1validation.LabelSelectorValidationOptions{}, path)
}

func required(value string, path *field.Path, check func(string) []string, advice string) field.ErrorList {
	if value == "" {
		return field.ErrorList{field.Required(path, advice)}
	}
	return wellFormed(value, path, check)
}

func wellFormed(value string, path *field.Path, check func(string) []string) field.ErrorList {
	faults := check(value)
	if len(faults) == 0 {
		return nil
	}
	detail := faults[0]
	if tidy := strings.ToLower(strings.TrimSpace(value)); len(check(tidy)) == 0 {
		detail = fmt.Sprintf("must be in lower case and without spaces; did you mean %q?", tidy)
	}
	return field.ErrorList{field.Invalid(path, value, detail)}
}

func oneOf[T ~string](value *T, path *field.Path, allowed ...T) field.ErrorList {
	if value == nil || slices.Contains(allowed, *value) {
		return nil
	}
	return field.ErrorList{field.Invalid(path, string(*value), "unknown value"+spelling.Advice(*value, allowed))}
}

func notNegative(d *metav1.Duration, path *field.Path) field.ErrorList {
	if d == nil || d.Duration >= 0 {
		return nil
	}
	return field.ErrorList{field.Invalid(path, d.Duration.String(), "must not be negative")}
}

func positive(d *metav1.Duration, path *field.Path) field.ErrorList {
	if d == nil || d.Duration > 0 {
		return nil
	}
	return field.ErrorList{field.Invalid(path, d.Duration.String(), "must be more than 0s; leave it out for the default")}
}

func nilIfEmpty(value string) *string {
	if value == "" {
		return nil
	}
	return &value
}
