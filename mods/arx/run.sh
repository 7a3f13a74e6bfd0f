#!/usr/bin/env bash
# A mod for eugr/spark-vllm-docker and sparkrun, which copy this folder into each container and run this script
# before the server. It installs the wheel that lies beside it, and arx_mod.py. See docs/spark.md.
set -euo pipefail
shopt -s nullglob
cd "$(dirname "$0")"
umask 022 # sparkrun runs a mod as root, and the server as another user
die() { echo "arx mod: $*" >&2 && exit 1; }

# Prints the folder that holds a package, if the server's Python has it.
folder_of() {
  python3 -I -c 'import importlib.util, pathlib, sys
print(pathlib.Path(importlib.util.find_spec(sys.argv[1]).origin).parents[1])' "$1" 2>/dev/null
}

wheels=(arx_nccl-*_"$(uname -m)".whl)
((${#wheels[@]} == 1)) ||
  die "the mod's folder has ${#wheels[@]} wheels of arx for $(uname -m); copy exactly one into it, from scripts/wheel"
folder_of vllm >/dev/null || folder_of sglang >/dev/null ||
  die "python3 in this container has neither vLLM nor SGLang; put the server's Python first on PATH"
if grep -qsx raylet /proc/[0-9]*/comm; then
  die "Ray is already running, so its workers would not use arx; use sparkrun's runtime vllm-distributed, or start new containers"
fi

if python3 -m pip --version &>/dev/null; then
  PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --quiet --no-index --force-reinstall "${wheels[0]}"
elif command -v uv >/dev/null; then
  uv pip install --quiet --python "$(command -v python3)" --break-system-packages --no-index --reinstall "${wheels[0]}"
else
  die "this container has neither pip nor uv; add one to the image"
fi

packages=$(folder_of arx) || die "python3 does not find the arx that was just installed; run the mod as root"
install -m 644 arx_mod.py "$packages"
echo 'import arx_mod' >"$packages/arx_mod.pth"
version=$("$packages/arx/bin/arx" --version)
echo "arx mod: vLLM, SGLang and Ray will start under \`arx run\` ($version)"
