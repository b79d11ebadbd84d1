package configfile

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	configv1 "k8s.io/kube-scheduler/config/v1"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/scheme"
	"k8s.io/utils/ptr"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/config/spelling"
	"github.com/daemongate/daemongate/internal/policy"
)

const enableAdvice = "add {name: " + config.PluginName + "}"

// compileProfiles compiles the args of each profile that enables the plugin.
// It also rejects mistakes that kube-scheduler accepts, and that would silently leave pods ungated.
func compileProfiles(in []configv1.KubeSchedulerProfile) ([]Profile, error) {
	var profiles []Profile
	var errs []error
	for i, profile := range in {
		path := field.NewPath("profiles").Index(i)
		name, plugins := ptr.Deref(profile.SchedulerName, ""), ptr.Deref(profile.Plugins, configv1.Plugins{})
		multiPoint := path.Child("plugins", "multiPoint", "enabled")

		var args []byte
		argsPath, configured := path, false
		for j, c := range profile.PluginConfig {
			at := path.Child("pluginConfig").Index(j)
			errs = append(errs, misspelt(c.Name, at.Child("name")))
			if c.Name == config.PluginName {
				args, argsPath, configured = c.Args.Raw, at.Child("args"), true
			}
		}
		for j, plugin := range plugins.MultiPoint.Enabled {
			errs = append(errs, misspelt(plugin.Name, multiPoint.Index(j).Child("name")))
		}
		if !lists(plugins.MultiPoint.Enabled, config.PluginName) {
			if configured || name == config.SchedulerName || enabledAnywhere(&plugins) {
				errs = append(errs, field.Required(multiPoint, enableAdvice+", or this profile gates nothing"))
			}
			continue
		}
		errs = append(errs, disabledPoints(&plugins, path.Child("plugins"))...)
		compiled, err := policy.Load(args, argsPath)
		if errs = append(errs, err); err == nil {
			compiled.OnlyScheduler = name == corev1.DefaultSchedulerName
		}
		profiles = append(profiles, Profile{SchedulerName: name, Policy: compiled})
	}
	return profiles, errors.Join(errs...)
}

// ForeignPlugins returns the plugins under multiPoint that are neither ours nor among kube-scheduler's defaults.
func (f *File) ForeignPlugins() []string {
	var defaults configv1.KubeSchedulerConfiguration
	scheme.Scheme.Default(&defaults)
	var foreign []string
	for _, profile := range f.Scheduler.Profiles {
		for _, plugin := range ptr.Deref(profile.Plugins, configv1.Plugins{}).MultiPoint.Enabled {
			if plugin.Name != config.PluginName && !lists(defaults.Profiles[0].Plugins.MultiPoint.Enabled, plugin.Name) {
				foreign = append(foreign, plugin.Name)
			}
		}
	}
	return foreign
}

func misspelt(name string, path *field.Path) error {
	if _, near := spelling.Nearest(name, []string{config.PluginName}); near && name != config.PluginName {
		return field.Invalid(path, name, fmt.Sprintf("unknown plugin; did you mean %q?", config.PluginName))
	}
	return nil
}

type extensionPoint struct {
	name string
	set  configv1.PluginSet
}

func extensionPoints(p *configv1.Plugins) []extensionPoint {
	return []extensionPoint{
		{"preFilter", p.PreFilter}, {"filter", p.Filter}, {"postFilter", p.PostFilter}, {"reserve", p.Reserve},
		{"permit", p.Permit}, {"preBind", p.PreBind}, {"postBind", p.PostBind},
	}
}

func enabledAnywhere(plugins *configv1.Plugins) bool {
	return slices.ContainsFunc(extensionPoints(plugins), func(point extensionPoint) bool { return lists(point.set.Enabled, config.PluginName) })
}

// disabledPoints returns an error for each extension point at which the plugin is disabled.
// The usual cause is disabling "*" in postFilter to turn preemption off.
func disabledPoints(plugins *configv1.Plugins, path *field.Path) []error {
	var errs []error
	for _, point := range extensionPoints(plugins) {
		if isOff(point.set) {
			errs = append(errs, field.Required(path.Child(point.name, "enabled"), enableAdvice+": it is disabled here, and needs all of its extension points"))
		}
	}
	return errs
}

// dropPreEnqueue removes the plugin from preEnqueue, which it does not implement, so that a file that enables it there still loads.
func dropPreEnqueue(set *configv1.PluginSet) {
	set.Enabled = slices.DeleteFunc(set.Enabled, func(plugin configv1.Plugin) bool { return plugin.Name == config.PluginName })
}

// runPreBindLast moves our PreBind behind every plugin that can take long, such as VolumeBinding.
// A plugin comes last at an extension point if it is disabled there, which undoes multiPoint, and is then enabled last.
func runPreBindLast(set *configv1.PluginSet) {
	if isOff(*set) {
		return
	}
	ours := configv1.Plugin{Name: config.PluginName}
	isOurs := func(plugin configv1.Plugin) bool { return plugin.Name == ours.Name }
	set.Enabled = append(slices.DeleteFunc(set.Enabled, isOurs), ours)
	set.Disabled = append(slices.DeleteFunc(set.Disabled, isOurs), ours)
}

func isOff(set configv1.PluginSet) bool {
	return (lists(set.Disabled, "*") || lists(set.Disabled, config.PluginName)) && !lists(set.Enabled, config.PluginName)
}

func lists(plugins []configv1.Plugin, name string) bool {
	return slices.ContainsFunc(plugins, func(p configv1.Plugin) bool { return p.Name == name })
}
