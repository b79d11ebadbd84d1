package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/daemongate/daemongate/internal/policy"
	"github.com/daemongate/daemongate/test/build"
	"github.com/daemongate/daemongate/test/cluster"
)

// readAgents returns the DaemonSets and Services in the files that match the pattern, each name once. The CNI is the first.
// With no pattern it returns every preset, each with a directory and a node-local Service.
func readAgents(pattern string) (sets []*appsv1.DaemonSet, services []runtime.Object, err error) {
	if pattern == "" {
		sets = everyPreset()
		for _, ds := range sets {
			template := build.PodBuilder{Pod: &corev1.Pod{Spec: ds.Spec.Template.Spec}}.Writes("/var/lib/" + ds.Name)
			if policy.IsCNI(ds) {
				template.Writes("/etc/cni/net.d")
			}
			ds.Spec.Template.Spec, services = template.Spec, append(services, build.LocalService(ds))
		}
		return sets, services, nil
	}
	files, err := filepath.Glob(pattern)
	if err != nil || len(files) == 0 {
		return nil, nil, fmt.Errorf("-agents %s matches no file", pattern)
	}
	sets, seen := agents(1), map[string]bool{"DaemonSet kube-system/cilium": true}
	for _, file := range files {
		data, readErr := os.ReadFile(file)
		objects, parseErr := cluster.ParseManifests(data)
		if err := errors.Join(readErr, parseErr); err != nil {
			return nil, nil, err
		}
		for _, o := range objects {
			o.SetNamespace(cmp.Or(o.GetNamespace(), metav1.NamespaceSystem))
			key := o.GetKind() + " " + o.GetNamespace() + "/" + o.GetName()
			o.SetUID(types.UID(key))
			switch ds, service := new(appsv1.DaemonSet), new(corev1.Service); {
			case seen[key]:
			case o.GetKind() == "DaemonSet":
				sets, err = append(sets, ds), errors.Join(err, runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, ds))
			case o.GetKind() == "Service":
				services, err = append(services, service), errors.Join(err, runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, service))
			}
			seen[key] = true
		}
	}
	return sets, services, err
}
