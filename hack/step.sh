#!/usr/bin/env bash
# Runs a build and shows that it is alive: a first compile of Kubernetes is silent for minutes.
# Usage: step.sh NAME COMMAND...
set -u
name=$1
shift

progress() {
  local interval=30 end=$'\n'
  if [ -t 2 ]; then interval=1 end=$'\r'; fi
  while sleep "$interval" >/dev/null 2>&1; do
    printf 'building %s: %ds (a first build takes minutes)%s' "$name" "$SECONDS" "$end" >&2
  done
}
progress &
ticker=$!
trap 'kill "$ticker" 2>/dev/null' EXIT

"$@" || exit
if [ -t 2 ]; then printf '\033[K' >&2; fi
if [ "$SECONDS" -gt 2 ]; then echo "built $name in ${SECONDS}s" >&2; fi
