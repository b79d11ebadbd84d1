package cluster

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"
)

const karpenter = "bin/tools/karpenter"

// StartKarpenter installs Karpenter's CRDs, and runs it with the kwok provider as the administrator.
func (c *Cluster) StartKarpenter(ctx context.Context) (*Process, error) {
	binary, err := Binary(ctx, karpenter)
	if err != nil {
		return nil, err
	}
	output, err := exec.CommandContext(ctx, binary, "crds").Output()
	if err != nil {
		return nil, err
	}
	var crds []*unstructured.Unstructured
	if err := json.Unmarshal(output, &crds); err != nil {
		return nil, err
	}
	for _, crd := range crds {
		if err := c.AddCRD(ctx, crd); err != nil {
			return nil, err
		}
	}
	// Karpenter has no flag for a kubeconfig, so put one in Dir, which Run makes its HOME.
	if err := os.Mkdir(c.path(".kube"), 0o700); err != nil {
		return nil, err
	}
	if err := os.Symlink(c.Kubeconfig, c.path(".kube/config")); err != nil {
		return nil, err
	}
	return c.Run(ctx, "karpenter", karpenter, "--disable-leader-election")
}

// AddCRD creates a CRD, and returns once the API server serves its first version.
func (c *Cluster) AddCRD(ctx context.Context, crd *unstructured.Unstructured) error {
	if err := c.Create(ctx, crd); err != nil {
		return err
	}
	var parsed struct {
		Spec struct {
			Group    string
			Names    struct{ Plural string }
			Versions []struct{ Name string }
		}
	}
	data, err := crd.MarshalJSON()
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, &parsed); err != nil {
		return err
	}
	spec := parsed.Spec
	return wait.PollUntilContextTimeout(ctx, 50*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		return c.Client.Discovery().RESTClient().Get().AbsPath("/apis", spec.Group, spec.Versions[0].Name, spec.Names.Plural).Do(ctx).Error() == nil, nil
	})
}
