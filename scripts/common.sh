# shellcheck shell=bash
# What the scripts share. Sourcing it moves to the top of the checkout.
set -euo pipefail
cd "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/.."
PATH=$PATH:/usr/sbin:/sbin

# Every build tree's name starts with this.
# shellcheck disable=SC2034 # for the scripts
build=$(realpath -m "${BUILD_DIR:-build}")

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

update_apt() {
  command -v apt-get >/dev/null || die "this is not Debian or Ubuntu; see docs/testing.md for what to run by hand"
  [[ ${apt_is_updated-} ]] || as_root apt-get update -qq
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
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "${missing[@]}"
}

need_python_tools() {
  need python3-dev python3-venv
  cmp --silent scripts/requirements.txt .venv/requirements.txt && return
  say "Installing the Python tools in .venv"
  python3 -m venv .venv
  .venv/bin/pip install --quiet --disable-pip-version-check --requirement scripts/requirements.txt
  cp scripts/requirements.txt .venv/
}

# configure TREE CMAKE_OPTION...
configure() {
  need build-essential cmake ninja-build libibverbs-dev libgtest-dev libgmock-dev iproute2
  local generator=(-G Ninja)
  [[ ! -e $1/CMakeCache.txt ]] || generator=()
  cmake -S . -B "$1" "${generator[@]}" --log-level=WARNING -DARX_WERROR="${WERROR:-OFF}" "${@:2}"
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
