package policy

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/config/presets"
	"github.com/daemongate/daemongate/internal/config/spelling"
	"github.com/daemongate/daemongate/internal/infer"
)

// Load decodes, validates and compiles args in JSON. The error has one line
// for each fault, starting with the field's path below path.
func Load(data []byte, path *field.Path) (*Policy, error) {
	args, errs := config.Decode(data, path)
	if len(errs) > 0 {
		return nil, oneLineEach(errs)
	}
	// Take the digest before compile fills in the presets, which may differ between two versions of daemongate.
	canonical, err := json.Marshal(args)
	if err != nil {
		return nil, err
	}
	p, errs := compile(args.WithDefaults(), path)
	if len(errs) > 0 {
		return nil, oneLineEach(errs)
	}
	p.Digest = fmt.Sprintf("%.8x", sha256.Sum256(canonical))
	return p, nil
}

func compile(args config.Args, path *field.Path) (*Policy, field.ErrorList) {
	p := &Policy{
		AuditAnnotations: *args.Mode == config.Audit,
		HoldTimeout:      args.HoldTimeout.Duration,
		PreemptAfter:     args.PreemptAfter.Duration,
		StuckAfter:       args.StuckAfter.Duration,
		DaemonSetRoom:    args.DaemonSetRoom.Duration,
		PrepullNamespace: ptr.Deref(args.Prepull, config.Prepull{}).Namespace,
		Detected:         ptr.Deref(args.Detect, true),
		ignoredTaints:    slices.Concat(presets.TransientTaints(), args.IgnoreTaints),
	}
	written := slices.Clone(args.Agents)
	if errs := fillInPresets(args.Agents, path.Child("agents")); len(errs) > 0 {
		return nil, errs
	}
	if errs := config.Validate(args, path); len(errs) > 0 {
		return nil, errs
	}
	for _, agent := range args.Agents {
		if agent.Disabled {
			p.disabled = append(p.disabled, agent.Preset)
		}
	}
	var c compiler
	for i, e := range inStartUpOrder(args, written, path) {
		e.StuckAfter = cmp.Or(e.StuckAfter, args.StuckAfter)
		agent := c.agent(e.Agent, e.path)
		agent.Detected = e.path == nil
		for j := range agent.daemonSets {
			agent.daemonSets[j].listed = j >= e.fromPreset
		}
		p.Agents = append(p.Agents, agent)
		p.classify(i, *cmp.Or(e.Mode, args.Mode))
	}
	p.Audit, p.Warnings = p.AuditAnnotations && p.enforced.IsEmpty(), c.warnings
	if p.AuditAnnotations && !p.Audit {
		// Only some agents are enforced, so reserve no room: pods would wait for DaemonSets that nobody has asked to enforce.
		p.DaemonSetRoom = 0
	}
	return p, c.errs
}

func (p *Policy) classify(index int, mode config.Mode) {
	agent, bit := &p.Agents[index], Only(index)
	if mode == config.Enforce {
		p.enforced = p.enforced.Union(bit)
	}
	if agent.CSIDriver == config.AnyDriver && p.anyDriver.IsEmpty() {
		p.anyDriver = bit
	}
	if when := agent.ReadyWhen; when != nil && (when.Expression != nil || len(when.Conditions) > 0) {
		p.ofNode = p.ofNode.Union(bit)
	}
	if agent.Rule == infer.Runtime {
		p.runtime = p.runtime.Union(bit)
	} else if agent.Rule != "" {
		p.guesses, agent.FailOpenAfter = p.guesses.Union(bit), cmp.Or(agent.FailOpenAfter, agent.StuckAfter)
	}
	if len(agent.PodSignals()) > 0 {
		p.ofPods = p.ofPods.Union(bit)
	}
}

func fillInPresets(agents []config.Agent, path *field.Path) field.ErrorList {
	var errs field.ErrorList
	for i, agent := range agents {
		if agent.Preset == "" {
			continue
		}
		preset, known := presets.Get(agent.Preset)
		if !known {
			errs = append(errs, field.Invalid(path.Index(i).Child("preset"), agent.Preset,
				"unknown preset"+spelling.Advice(agent.Preset, presets.Names())))
		}
		agents[i] = agent.Over(preset)
	}
	return errs
}

// compiler gathers faults, so that one start reports them all.
type compiler struct {
	errs     field.ErrorList
	warnings []string
}

func (c *compiler) agent(in config.Agent, path *field.Path) Agent {
	pods := ptr.Deref(in.Pods, config.PodMatch{})
	var exceptNodes []labels.Selector
	for i := range in.ExceptNodes {
		exceptNodes = append(exceptNodes, c.selector(&in.ExceptNodes[i], path.Child("exceptNodes").Index(i)))
	}
	return Agent{
		Name:              in.Name,
		Rule:              in.Rule,
		AllowMissing:      in.AllowMissing,
		exceptNodes:       exceptNodes,
		Optional:          ptr.Deref(in.Optional, false) || in.Rule != "",
		CSIDriver:         ptr.Deref(in.CSIDriver, ""),
		AllNodes:          ptr.Deref(in.Nodes, config.EligibleNodes) == config.AllNodes,
		MinReady:          orZero(in.MinReady),
		StuckAfter:        orZero(in.StuckAfter),
		FailOpenAfter:     orZero(in.FailOpenAfter),
		MaxNodeAge:        orZero(in.MaxNodeAge),
		PodSelector:       c.selector(pods.Selector, path.Child("pods", "selector")),
		NamespaceSelector: c.selector(pods.NamespaceSelector, path.Child("pods", "namespaceSelector")),
		Expression:        c.expression(in, pods.Expression, path.Child("pods", "expression")),
		NodeSelector:      c.selector(in.NodeSelector, path.Child("nodeSelector")),
		ReadyWhen:         c.signals(in.ReadyWhen, path.Child("readyWhen")),
		AfterStartup:      ptr.Deref(in.AfterStartup, ""),
		Repair:            ptr.Deref(in.Repair, false),
		daemonSets:        c.matches(in.DaemonSets, path.Child("daemonSets")),
		except:            c.matches(in.Except, path.Child("except")),
	}
}

func (c *compiler) signals(in *config.ReadyWhen, path *field.Path) *Signals {
	if in == nil {
		return nil
	}
	out := &Signals{}
	for _, condition := range in.Conditions {
		out.Conditions = append(out.Conditions, config.NodeCondition{Type: condition.Type, Status: cmp.Or(condition.Status, corev1.ConditionTrue)})
	}
	for i, pod := range in.Pods {
		out.Pods = append(out.Pods, &PodSignal{pod.Namespace, c.selector(pod.Selector, path.Child("pods").Index(i).Child("selector"))})
	}
	for i := range in.Labels {
		out.Labels = append(out.Labels, c.selector(&in.Labels[i], path.Child("labels").Index(i)))
	}
	if strings.TrimSpace(in.Expression) == "" {
		return out
	}
	expression, unknownFields, err := compileExpression(nodeVariables, in.Expression)
	out.Expression = expression
	if len(unknownFields) > 0 {
		err = errors.New(strings.Join(unknownFields, "; "))
	}
	if err != nil {
		c.errs = append(c.errs, field.Invalid(path.Child("expression"), in.Expression, err.Error()))
	}
	return out
}

func (c *compiler) matches(in []config.DaemonSetMatch, path *field.Path) []daemonSetMatch {
	out := make([]daemonSetMatch, len(in))
	for i, m := range in {
		out[i] = daemonSetMatch{namespace: m.Namespace, name: m.Name, part: m.Part, selector: c.selector(m.Selector, path.Index(i).Child("selector"))}
	}
	return out
}

func (c *compiler) selector(in *metav1.LabelSelector, path *field.Path) labels.Selector {
	if in == nil {
		return nil
	}
	selector, err := metav1.LabelSelectorAsSelector(in)
	if err != nil {
		c.errs = append(c.errs, field.Invalid(path, field.OmitValueType{}, err.Error()))
	}
	return selector
}

func (c *compiler) expression(agent config.Agent, source string, path *field.Path) *Expression {
	if strings.TrimSpace(source) == "" {
		return nil
	}
	expression, unknownFields, err := compileExpression(podVariables, source)
	if err != nil {
		c.errs = append(c.errs, field.Invalid(path, source, err.Error()))
		return nil
	}
	// An unknown field is only a warning: an earlier release accepted such expressions, and one may work in spite of the field.
	for _, fault := range unknownFields {
		c.warnings = append(c.warnings, path.String()+": "+fault)
	}
	// A bootstrap pod still waits for a preset whose own rule shows that the pod uses it.
	// The rule "every pod on the pod network" shows that only for a CNI.
	all := presets.Detected()
	i := slices.IndexFunc(all, func(preset config.Agent) bool {
		return preset.Name == cmp.Or(agent.Preset, agent.Name) && preset.Pods != nil && preset.Pods.Expression == source
	})
	expression.ofPreset = i >= 0 && (i < presets.Networks() || source != all[0].Pods.Expression)
	if i >= 0 {
		expression.screen = screenOf(expression)
	}
	return expression
}

func orZero(d *metav1.Duration) time.Duration { return ptr.Deref(d, metav1.Duration{}).Duration }

func oneLineEach(list field.ErrorList) error {
	errs := make([]error, len(list))
	for i, err := range list {
		errs[i] = err
	}
	return errors.Join(errs...)
}
