package cluster

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// checkName is that of the chart's Job which checks a configuration before an upgrade.
const checkName = "daemongate-check"

// runCheck runs the Job's container for real, and serves its output as the pod's log, which Helm prints.
func (k *kubelets) runCheck(ctx context.Context, pod *corev1.Pod) error {
	configMap, err := k.Client.CoreV1().ConfigMaps(pod.Namespace).Get(ctx, pod.Spec.Volumes[0].ConfigMap.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	flags, err := k.flagsOfPod(ctx, pod, configMap.Data["config.yaml"])
	if err != nil {
		return err
	}
	process, err := k.Run(ctx, "check", Daemongate, flags...)
	if err != nil {
		return err
	}
	<-process.exited
	if err := k.serveLog(ctx, pod.Spec.NodeName, process.Log()); err != nil {
		return err
	}
	pods := k.Client.CoreV1().Pods(pod.Namespace)
	return modify(ctx, pods.Get, pods.UpdateStatus, pod.Name, func(pod *corev1.Pod) {
		pod.Status.Phase, pod.Status.Message = corev1.PodFailed, process.Tail(5)
		if process.cmd.ProcessState.Success() {
			pod.Status.Phase = corev1.PodSucceeded
		}
	})
}

// serveLog has the node's kubelet answer every request for a log with this text.
func (k *kubelets) serveLog(ctx context.Context, node, text string) error {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, text) }))
	context.AfterFunc(ctx, server.Close)
	address := server.Listener.Addr().(*net.TCPAddr)
	return k.ChangeNodeStatus(ctx, node, func(n *corev1.Node) {
		n.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeInternalIP, Address: address.IP.String()}}
		n.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(address.Port)
	})
}
