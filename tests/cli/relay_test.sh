#!/usr/bin/env bash
# Usage: relay_test.sh BUILD
# `arx relay` comes up, links with its neighbour, and ends cleanly on either signal.
set -euo pipefail
build=$1
if [[ -z ${2-} ]]; then
  logs=$(mktemp -d)
  trap 'cat "$logs"/*; rm -r "$logs"' EXIT
  touch "$logs"/{0,1}
  WIRE_IDLE=nap "$(dirname "$0")/../rig/ranks" --build "$build" --timeout 60 chain 2 "$0" "$build" "$logs"
  exit
fi

logs=$2
ARX_LOG=info "$build/bin/arx" relay 2>"$logs/$RANK" &
relay=$!
until grep -q 'lane up.*box1' "$logs/0" && grep -q 'lane up.*box0' "$logs/1"; do
  kill -0 "$relay"
  sleep 0.1
done
signals=(INT TERM)
kill -"${signals[RANK]}" "$relay"
wait "$relay"
grep -q 'stopping after' "$logs/$RANK"
