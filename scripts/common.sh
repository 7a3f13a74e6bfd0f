# shellcheck shell=bash
# What the scripts share. Sourcing it moves to the top of the checkout.
set -euo pipefail
cd "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/.."
PATH=$PATH:/usr/sbin:/sbin

# Every build tree's name starts with this.
build=$(realpath -m "${BUILD_DIR:-build}")
PATH=$PATH:$build-cuda/nvidia/cu13/bin # see need_nvcc

say() { printf '\n== %s\n' "$*"; }
die() { echo "${0##*/}: $*" >&2 && exit 1; }

as_root() {
  if ((EUID == 0)); then
    "$@"
  else
    command -v sudo >/dev/null || die "this needs root, and there is no sudo: $*"
    sudo "$@"
  fi
}

# .ci/run has two scripts at work at once, so each locks this folder around apt.
update_apt() {
  command -v apt-get >/dev/null || die "this is not Debian or Ubuntu; see docs/testing.md for what to run by hand"
  [[ ${apt_is_updated-} ]] || as_root flock scripts apt-get update -qq
  apt_is_updated=yes
}

# Installs the packages that are missing.
need() {
  local package missing=()
  for package in "$@"; do
    [[ $(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "Installing ${missing[*]}"
  update_apt
  as_root env DEBIAN_FRONTEND=noninteractive flock scripts apt-get install -qq --yes --no-install-recommends "${missing[@]}"
}

need_python_tools() {
  need python3-dev python3-venv
  cmp --silent scripts/requirements.txt .venv/requirements.txt && return
  say "Installing the Python tools in .venv"
  python3 -m venv .venv
  .venv/bin/pip install --quiet --disable-pip-version-check --requirement scripts/requirements.txt
  cp scripts/requirements.txt .venv/
}

# NVIDIA's compiler and runtime, as PyPI has them.
cuda_compiler=(nvidia-cuda-nvcc==13.0.88 nvidia-cuda-crt==13.0.88 nvidia-nvvm==13.0.88 nvidia-cuda-cccl==13.0.85)
cuda_runtime=nvidia-cuda-runtime==13.0.96

# complete_cuda FOLDER: adds the names that NVIDIA's own installer makes, and that CMake looks for.
complete_cuda() {
  ln -s lib "$1/lib64"
  ln -s libcudart.so.13 "$1/lib/libcudart.so"
}

need_nvcc() {
  ! command -v nvcc >/dev/null || return 0
  need_python_tools
  say "Installing CUDA's compiler in $build-cuda"
  rm -rf "$build-cuda"
  .venv/bin/pip install --quiet --disable-pip-version-check --target "$build-cuda" "${cuda_compiler[@]}" $cuda_runtime
  complete_cuda "$build-cuda/nvidia/cu13"
}

# The libraries that arx links statically.
archives=(libjansson-dev)

# unpack_arm64 FOLDER: unpacks their arm64 packages there. apt gets lists of its own, so the machine's stay as they are.
unpack_arm64() {
  local file
  cmp --silent - "$1/unpacked" <<<"${archives[*]}" && return
  say "Unpacking ${archives[*]} for arm64"
  rm -rf "$1" && mkdir -p "$1"/{lists/partial,sources}
  for file in /etc/apt/sources.list /etc/apt/sources.list.d/*.{list,sources}; do
    # Ubuntu serves arm64 from another host.
    [[ ! -e $file ]] || sed -E 's,//[a-z0-9.-]*(archive|security)\.ubuntu\.com/ubuntu,//ports.ubuntu.com/ubuntu-ports,' \
      "$file" >"$1/sources/${file##*/}"
  done
  local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)"
    -o Dir::Etc::SourceList=/dev/null -o Dir::Etc::SourceParts="$1/sources" -o Dir::State::Lists="$1/lists"
    -o Dir::State::Status=/dev/null -o Dir::Cache="$1" -o Acquire::Languages=none)
  "${apt[@]}" update || echo "Some sources have no arm64; going on with the others."
  (cd "$1" && "${apt[@]}" download "${archives[@]}")
  for file in "$1"/*.deb; do dpkg-deb --extract "$file" "$1"; done
  rm -rf "$1"/{lists,*.bin,*.deb}
  echo "${archives[*]}" >"$1/unpacked"
}

# configure TREE CMAKE_OPTION...
configure() {
  need build-essential cmake ninja-build libibverbs-dev libgtest-dev iproute2 "${archives[@]}"
  local options=(-G Ninja)
  [[ ! -e $1/CMakeCache.txt ]] || options=()
  if [[ $* == *-DCMAKE_SYSTEM_PROCESSOR=aarch64* ]]; then
    unpack_arm64 "$1/arm64"
    options+=(-DCMAKE_LIBRARY_PATH="$1/arm64/usr/lib/aarch64-linux-gnu" -DCMAKE_INCLUDE_PATH="$1/arm64/usr/include")
  fi
  cmake -S . -B "$1" "${options[@]}" --log-level=WARNING -DARX_WERROR="${WERROR:-OFF}" "${@:2}"
}

# in_rig TREE COMMAND...: runs it as this user where that may make namespaces, and otherwise as root.
in_rig() {
  local status=0
  if ((EUID == 0)) || tests/rig/boxes chain 1 true 2>/dev/null; then
    "${@:2}"
  else
    echo "This user may not make network namespaces, so the emulated boxes need sudo."
    as_root env PATH="$PATH" PYTHONDONTWRITEBYTECODE=1 "${@:2}" || status=$?
    as_root chown -R "$(id -u):$(id -g)" "$1"
    return $status
  fi
}

# run_parts PREFIX NAME...: calls each function PREFIX_NAME, goes on after a failure, and prints a summary.
run_parts() {
  local name status started verdict summary='' failed=0
  for name in "${@:2}"; do
    declare -F "$1_$name" >/dev/null || die "'$name' is none of: $(compgen -A function "$1_" | cut -d_ -f2 | xargs)"
  done
  for name in "${@:2}"; do
    say "$name"
    started=$SECONDS
    # Not inside a condition, where bash would ignore the failure of every step but the last.
    set +e
    (
      set -e
      "$1_$name"
    )
    status=$?
    set -e
    case $status in 0) verdict=passed ;; 77) verdict=skipped ;; *) verdict=FAILED failed=1 ;; esac
    summary+=$(printf '\n%-9s %s in %d s' "$name" "$verdict" $((SECONDS - started)))
  done
  say "Summary$summary"
  return $failed
}
