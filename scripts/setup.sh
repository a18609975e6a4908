# Sourced by the other scripts. Moves to the repository's root, and installs on Debian or Ubuntu what is lacking.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

# A name may end in :ARCHITECTURE.
need_packages() {
  local missing=() package architecture states
  for package in "$@"; do
    [[ $package == *:* ]] && architecture=${package#*:} || architecture=$(dpkg --print-architecture)
    states=$(dpkg-query -W -f='${Architecture} ${db:Status-Status}\n' "$package" 2>/dev/null) || true
    grep -qxE "(all|$architecture) installed" <<<"$states" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# To build the programs for aarch64 or x86_64, and run them under qemu.
need_cross_packages() {
  local -A debian_names=([aarch64]=arm64 [x86_64]=amd64)
  local architecture=${debian_names[$1]}
  need_packages qemu-user
  [[ $1 != "$(uname -m)" ]] || return 0
  [[ $(dpkg --print-foreign-architectures) == *"$architecture"* ]] || as_root dpkg --add-architecture "$architecture"
  need_packages "g++-${1/_/-}-linux-gnu" {libstdc++6,{libjpeg,libpng,libexif,libminizip,libre2,libutf8proc,zlib1g}-dev}":$architecture"
}

# Those of the packages that this distribution has.
offered() {
  local package
  as_root apt-get update -qq >&2
  for package in "$@"; do
    [[ $(LC_ALL=C apt-cache policy "$package") != *Candidate:\ [0-9]* ]] || echo "$package"
  done
}

# Takes pip's arguments. The environment is .venv, which comes first on the PATH from here on.
need_python_packages() {
  [[ -x .venv/bin/pip ]] || python3 -m venv .venv
  export PATH=$PWD/.venv/bin:$PATH
  pip install --quiet --disable-pip-version-check --no-compile "$@"
}

need_packages g++ cmake ninja-build ccache python3-dev python3-venv ca-certificates \
  libfmt-dev libprotozero-dev libflatbuffers-dev nlohmann-json3-dev libxxhash-dev libcli11-dev \
  libjpeg-dev libpng-dev libexif-dev libminizip-dev libre2-dev libutf8proc-dev zlib1g-dev ocl-icd-opencl-dev

# Builds of the same sources in other folders, such as a wheel's, then come from the cache.
export CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1 CCACHE_INODECACHE=1 CCACHE_SLOPPINESS=pch_defines,time_macros
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
export ORT_DISABLE_TELEMETRY=1
export PYTHONPATH=$PWD/build/dev/python

announce() { printf '\n== %s (%d s in)\n' "$1" "$SECONDS"; }
