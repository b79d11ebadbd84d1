#!/usr/bin/env bash
# Runs a command where a real kubelet can run without changing the host: in new
# user, network, mount, PID and cgroup namespaces.
# Usage: e2e.sh check | e2e.sh run COMMAND...
set -euo pipefail

check() {
  local missing=()
  [ "$(id -u)" = 0 ] || missing+=("root")
  [ -d /sys/fs/cgroup/memory ] || missing+=("cgroup v1 (v2 is not supported)")
  for pair in containerd:containerd ctr:containerd runc:runc busybox:busybox-static ip:iproute2 unshare:util-linux nsenter:util-linux; do
    command -v "${pair%:*}" >/dev/null || missing+=("${pair%:*} (Debian package ${pair#*:})")
  done
  [ -x /usr/lib/cni/tuning ] || missing+=("/usr/lib/cni (Debian package containernetworking-plugins)")
  unshare --user true 2>/dev/null || missing+=("user namespaces")
  if [ ${#missing[@]} -gt 0 ]; then
    echo "This host cannot run a kubelet. It lacks:" >&2
    printf '  %s\n' "${missing[@]}" >&2
    exit 1
  fi
}

# Prints the controllers (or name) and our own path in each hierarchy of cgroup v1.
hierarchies() { awk -F: '$2 != "" { print $2, $3 }' /proc/self/cgroup; }

clean_up() {
  kill -KILL "${inner:-}" "${holder:-}" 2>/dev/null || true
  wait 2>/dev/null
  for group in "${groups[@]}"; do
    for _ in $(seq 50); do
      find "$group" -depth -type d -exec rmdir {} + 2>/dev/null && break
      sleep 0.1
    done
  done
}

run() {
  check
  groups=()
  trap clean_up EXIT
  while read -r controllers path; do
    parent=/sys/fs/cgroup/${controllers#name=}${path%/}
    [ -d "$parent" ] || continue
    mkdir "$parent/daemongate-e2e-$$"
    groups+=("$parent/daemongate-e2e-$$")
    if [ "$controllers" = cpuset ]; then
      for file in cpuset.cpus cpuset.mems; do cat "$parent/$file" >"${groups[-1]}/$file"; done
    fi
  done < <(hierarchies)

  # With a single mapped id runc cannot mount devpts, and a range can be mapped only from outside.
  unshare --user sleep infinity &
  holder=$!
  while [ "$(readlink "/proc/$holder/ns/user")" = "$(readlink /proc/self/ns/user)" ]; do sleep 0.05; done
  for map in uid_map gid_map; do echo "0 0 65536" >"/proc/$holder/$map"; done

  (
    for group in "${groups[@]}"; do echo "$BASHPID" >"$group/cgroup.procs"; done
    exec nsenter --user --target "$holder" unshare --net --mount --pid --cgroup --uts --ipc --fork --kill-child --mount-proc "$0" inside "$@"
  ) &
  inner=$!
  wait "$inner"
}

inside() {
  [ $$ = 1 ] || { echo "not in a namespace of our own" >&2; exit 1; }
  local mounted=()
  while read -r controllers _; do
    if [ -d "/sys/fs/cgroup/${controllers#name=}" ]; then mounted+=("$controllers"); fi
  done < <(hierarchies)
  mount -t sysfs sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  for controllers in "${mounted[@]}"; do
    mkdir "/sys/fs/cgroup/${controllers#name=}"
    mount -t cgroup -o "${controllers/name=/none,name=}" cgroup "/sys/fs/cgroup/${controllers#name=}"
  done
  # The kubelet would change the host's settings.
  for settings in /proc/sys/{vm,kernel,fs}; do mount --bind -o ro "$settings" "$settings"; done
  for private in /run /var/lib /var/log; do mount -t tmpfs tmpfs "$private"; done
  ip link set lo up
  # The kubelet refuses 127.0.0.1 as its address.
  ip address add 192.0.2.1/32 dev lo
  # Not exec: as process 1, this shell must reap containerd's shims.
  DAEMONGATE_E2E_SANDBOX=1 "$@"
  exit
}

"$@"
