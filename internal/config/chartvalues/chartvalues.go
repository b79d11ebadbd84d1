// Package chartvalues finds the scheduler's configuration in what people keep it in: the chart's values, or its ConfigMap.
package chartvalues

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	configv1 "k8s.io/kube-scheduler/config/v1"

	"github.com/daemongate/daemongate/internal/config"
	"github.com/daemongate/daemongate/internal/config/yamlfile"
	"github.com/daemongate/daemongate/manifests"
)

// ConfigKey is the configuration's key in the ConfigMap.
const ConfigKey = "config.yaml"

type fields = map[string]json.RawMessage

// Configuration extracts the scheduler's configuration from the chart's values or its ConfigMap. It returns any other file as it is.
func Configuration(file []byte) ([]byte, error) {
	// `helm get values` prints a heading, and null for a release with no values.
	file = bytes.TrimPrefix(file, []byte("USER-SUPPLIED VALUES:"))
	if string(bytes.TrimSpace(file)) == "null" {
		file = []byte("{}")
	}
	data, err := yamlfile.ToJSON(file)
	if err != nil {
		return nil, err
	}
	var top fields
	if err := json.Unmarshal(data, &top); err != nil {
		return nil, err
	}
	switch {
	case string(top["kind"]) == `"ConfigMap"`:
		return ofConfigMap(data)
	case top["kind"] != nil || top["apiVersion"] != nil || top["profiles"] != nil:
		return file, nil
	case top["daemongate"] != nil:
		// The values of a chart that has this one as a subchart.
		data = top["daemongate"]
	}
	return ofValues(data)
}

func ofConfigMap(data []byte) ([]byte, error) {
	var configMap corev1.ConfigMap
	if err := json.Unmarshal(data, &configMap); err != nil {
		return nil, err
	}
	if configMap.Data[ConfigKey] == "" {
		return nil, fmt.Errorf("ConfigMap %q has no key %s", configMap.Name, ConfigKey)
	}
	return []byte(configMap.Data[ConfigKey]), nil
}

// ofValues builds the configuration from the chart's values, as the template "daemongate.config" does.
func ofValues(data []byte) ([]byte, error) {
	if err := checkSchema(data); err != nil {
		return nil, err
	}
	var values struct {
		Args, LeaderElection, ClientConnection json.RawMessage
		Plugins                                fields
		ExtraPluginConfig, ExtraProfiles       []json.RawMessage
		OnlyScheduler                          bool
		Prepull                                struct{ Enabled bool }
	}
	if err := json.Unmarshal(data, &values); err != nil {
		return nil, err
	}
	var args fields
	// The schema has shown that args are absent or an object.
	_ = json.Unmarshal(values.Args, &args)
	if given := string(args["prepull"]); given != "" && given != "null" && !values.Prepull.Enabled {
		return nil, errors.New("set prepull.enabled=true in place of args.prepull, or the chart refuses these values")
	}
	plugins, err := withOurPlugin(values.Plugins)
	if err != nil {
		return nil, fmt.Errorf("plugins.multiPoint: %w", err)
	}
	ours := encode(configv1.PluginConfig{Name: config.PluginName, Args: runtime.RawExtension{Raw: values.Args}})
	names, profiles := []string{config.SchedulerName}, values.ExtraProfiles
	if values.OnlyScheduler {
		names = append(names, corev1.DefaultSchedulerName)
	}
	pluginConfig := encode(slices.Insert(values.ExtraPluginConfig, 0, ours))
	for _, name := range names {
		profiles = slices.Insert(profiles, 0, encode(fields{"schedulerName": encode(name), "plugins": encode(plugins), "pluginConfig": pluginConfig}))
	}
	return json.Marshal(struct {
		metav1.TypeMeta
		LeaderElection   json.RawMessage   `json:"leaderElection,omitempty"`
		ClientConnection json.RawMessage   `json:"clientConnection,omitempty"`
		Profiles         []json.RawMessage `json:"profiles"`
	}{
		metav1.TypeMeta{APIVersion: config.APIVersion, Kind: "KubeSchedulerConfiguration"},
		values.LeaderElection, values.ClientConnection, profiles,
	})
}

func withOurPlugin(plugins fields) (fields, error) {
	var multiPoint configv1.PluginSet
	if given := plugins["multiPoint"]; given != nil {
		decoder := json.NewDecoder(bytes.NewReader(given))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&multiPoint); err != nil {
			return nil, err
		}
	}
	ours := configv1.Plugin{Name: config.PluginName}
	multiPoint.Enabled = append(slices.DeleteFunc(multiPoint.Enabled, func(p configv1.Plugin) bool { return p == ours }), ours)
	all := fields{}
	maps.Copy(all, plugins)
	all["multiPoint"] = encode(multiPoint)
	return all, nil
}

// encode marshals a value to JSON. It ignores the error, which cannot occur for values that came from JSON.
func encode[T any](value T) json.RawMessage {
	data, _ := json.Marshal(value)
	return data
}

func checkSchema(data []byte) error {
	const name = "values.schema.json"
	document, schemaErr := jsonschema.UnmarshalJSON(bytes.NewReader(manifests.ValuesSchema))
	values, valuesErr := jsonschema.UnmarshalJSON(bytes.NewReader(data))
	compiler := jsonschema.NewCompiler()
	if err := errors.Join(schemaErr, valuesErr, compiler.AddResource(name, document)); err != nil {
		return err
	}
	schema, err := compiler.Compile(name)
	if err != nil {
		return err
	}
	dropNulls(values)
	if err := schema.Validate(values); err != nil {
		// Drop the error's first line, which only names the schema.
		_, faults, _ := strings.Cut(err.Error(), "\n")
		return errors.New("with no kind, the file is read as the chart's values:\n" + faults)
	}
	return nil
}

// dropNulls removes the keys whose value is null, as Helm does before it checks the schema.
func dropNulls(value any) {
	object, _ := value.(map[string]any)
	for key, member := range object {
		if member == nil {
			delete(object, key)
		}
		dropNulls(member)
	}
}
