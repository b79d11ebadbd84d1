package cluster

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// StartController runs the built controller as its pod's container would, and returns once it serves its probes.
func (c *Cluster) StartController(ctx context.Context, pod *corev1.Pod, config string) (*Server, error) {
	flags, err := c.flagsOfPod(ctx, pod, config)
	if err != nil {
		return nil, err
	}
	port, err := freePort(ctx)
	if err != nil {
		return nil, err
	}
	address := fmt.Sprintf("127.0.0.1:%d", port)
	process, err := c.Run(ctx, "controller", Controller, append(flags, "--listen="+address)...)
	if err != nil {
		return nil, err
	}
	s := &Server{Process: process, url: "http://" + address}
	return s, process.await(ctx, func(ctx context.Context) bool {
		_, err := s.Get(ctx, pod.Spec.Containers[0].LivenessProbe.HTTPGet.Path)
		return err == nil
	})
}

// flagsOfPod returns the args of the pod's container, and those that stand in for its ConfigMap and its token.
func (c *Cluster) flagsOfPod(ctx context.Context, pod *corev1.Pod, config string) ([]string, error) {
	token, err := c.Token(ctx, pod.Namespace, pod.Spec.ServiceAccountName)
	if err != nil {
		return nil, err
	}
	kubeconfig, err := c.WriteKubeconfig(token, "")
	if err != nil {
		return nil, err
	}
	path := c.path("config-" + rand.Text() + ".yaml")
	if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
		return nil, err
	}
	var flags []string
	for _, arg := range pod.Spec.Containers[0].Args {
		flags = append(flags, strings.ReplaceAll(arg, "$(POD_NAME)", pod.Name))
	}
	return append(flags, "--config="+path, "--kubeconfig="+kubeconfig), nil
}
