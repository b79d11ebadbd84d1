#!/usr/bin/env bash
# Packs bin/OS-ARCH/ into release archives, with the chart and checksums.
# Usage: dist.sh HELM VERSION IMAGE URL OS-ARCH...
set -euo pipefail
helm=$1 version=$2 image=$3 url=$4
shift 4

sha256() { if command -v sha256sum >/dev/null; then sha256sum "$@"; else shasum -a 256 "$@"; fi; }

mkdir -p dist
rm -f dist/daemongate_*.tar.gz dist/daemongate-*.tgz
cat >dist/daemongate.yaml <<EOF
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: daemongate
spec:
  version: $version
  shortDescription: See which pods wait for, or missed, a node agent
  description: |
    Shows which nodes wait for a DaemonSet agent such as a CNI or a CSI driver,
    why a pod is waiting, and which running pods started before an agent that
    they need. It works on a cluster without daemongate, and only open and close write.
  platforms:
EOF
for platform; do
  archive=daemongate_${version}_${platform/-/_}.tar.gz
  binaries=(kubectl-daemongate)
  if [[ $platform == linux-* ]]; then binaries+=(daemongate-scheduler daemongate-controller); fi
  tar -czf "dist/$archive" LICENSE -C "bin/$platform" "${binaries[@]}"
  cat >>dist/daemongate.yaml <<EOF
    - selector:
        matchLabels: {os: ${platform%-*}, arch: ${platform#*-}}
      uri: $url/$archive
      sha256: "$(sha256 "dist/$archive" | cut -d' ' -f1)"
      files:
        - {from: kubectl-daemongate, to: .}
        - {from: LICENSE, to: .}
      bin: kubectl-daemongate
EOF
done
# The packed chart installs IMAGE by default.
chart=$(mktemp -d)
trap 'rm -rf "$chart"' EXIT
cp -R manifests/chart/. "$chart"
sed "s|^  repository: .*|  repository: $image|" manifests/chart/values.yaml >"$chart/values.yaml"
"$helm" package "$chart" --destination dist --version "${version#v}" --app-version "$version" >/dev/null
(cd dist && sha256 daemongate_*.tar.gz daemongate-*.tgz daemongate.yaml | tee checksums.txt)
