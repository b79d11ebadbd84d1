#!/usr/bin/env bash
# Renders the plain manifests from the chart.
# Usage: render.sh HELM DIRECTORY
set -euo pipefail
helm=$1 out=$2

render() {
  echo "# Rendered from manifests/chart by 'make manifests'. Do not edit."
  "$helm" template daemongate "$(dirname "$0")/../manifests/chart" --namespace daemongate-system --no-hooks "$@" | grep -v -e '^# Source: ' -e '^$'
}

render --set namespace.create=true >"$out/install.yaml"
render --set prepull.enabled=true --show-only templates/prepull.yaml >"$out/prepull.yaml"
render --set routing.enabled=true --show-only templates/routing.yaml --kube-version 1.36.0 >"$out/routing.yaml"
render --set routing.enabled=true,routing.wholeCluster=true --show-only templates/routing.yaml --kube-version 1.36.0 >"$out/routing-whole-cluster.yaml"
render --set routing.enabled=true --show-only templates/routing.yaml --set routing.engine=Kyverno >"$out/routing-kyverno.yaml"

mkdir -p "$out/kubeadm"
render --set namespace.create=true,onlyScheduler=true >"$out/kubeadm/install.yaml"
render --set onlyScheduler=true --show-only templates/configmap.yaml | sed -n -e 1p -e 's/^    //p' | sed -n -e 1p -e '/^apiVersion: kubescheduler/,$p' >"$out/kubeadm/daemongate.yaml"
