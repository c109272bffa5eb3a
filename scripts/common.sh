# shellcheck shell=bash
# What the scripts share. Sourcing it moves to the top of the repository.

cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." || exit
build_dir=${LOCKSTEP_BUILD_DIR:-build}
tools_dir=$HOME/.cache/lockstep # Holds the Python environment, and what .ci/run adds to it.
python=${LOCKSTEP_PYTHON:-$tools_dir/python/bin/python}
cudnn_frontend=nvidia-cudnn-frontend==1.35.1

say() { printf '%s\n' "$*" >&2; }
have() { command -v "$1" >/dev/null; }

# stage NAME COMMAND...: runs the command, and says how long it took.
stage() {
  local name=$1 start=$SECONDS
  shift
  say "== $name"
  "$@"
  say "== $name: $((SECONDS - start)) s"
}

# Installs whichever of the listed packages, and of the arguments, are missing.
# Where it cannot, it names them and continues: CMake may find a cluster's own copies.
install_packages() {
  have apt-get || return 0
  local wanted package missing=() as_root=()
  mapfile -t wanted < <(grep -E '^[a-z0-9]' scripts/packages.txt)
  for package in "${wanted[@]}" "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  if ((EUID != 0)); then
    if have sudo && { sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; }; }; then
      as_root=(sudo)
    else
      say "Without root these cannot be installed, so the build uses what CMake finds: ${missing[*]}"
      return 0
    fi
  fi
  say "Installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq || say "Some package lists could not be updated."
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    -o DPkg::Lock::Timeout=120 "${missing[@]}" >/dev/null ||
    say "apt-get failed, so the build uses what CMake finds in place of: ${missing[*]}"
}

# make_python [BASE_PYTHON [VENV OPTION...]]: makes the scripts' own Python environment, unless there is a working one.
# shellcheck disable=SC2120
make_python() {
  "$python" -m pip --version >/dev/null 2>&1 || "${1:-python3}" -m venv --clear "${@:2}" "$tools_dir/python"
}

# conda_environment NAME PACKAGE...: an earlier run's environment is reused, if it has the same packages.
conda_environment() {
  local listed=$tools_dir/$1/packages.txt
  [[ -f $listed && $(<"$listed") == "${*:2}" ]] && return
  micromamba create -y -q -p "$tools_dir/$1" -c conda-forge python=3.11 "${@:2}"
  echo "${*:2}" >"$listed"
}

# Every package is pinned by name, so pip has nothing to resolve.
pip_install() { "$python" -m pip install --quiet --no-deps --disable-pip-version-check "$@"; }

# Gives $python what the tests import. A Python that LOCKSTEP_PYTHON names is used as it is.
install_test_requirements() {
  [[ -z ${LOCKSTEP_PYTHON:-} ]] || return 0
  make_python && pip_install -r scripts/requirements/tests.txt && return
  say "The tests' packages could not be installed. They need Python 3.11 or later, with venv, and PyPI."
  say "Or set LOCKSTEP_PYTHON to a Python that has those of scripts/requirements/tests.txt."
  return 1
}

# Debian packages neither Arrow nor cuDNN, so their makers' wheels supply whichever CMake has looked for in vain.
install_missing_wheels() {
  local cache=$build_dir/CMakeCache.txt wheels=() nvcc
  lacks() { grep -q "=$1-NOTFOUND$" "$cache"; }
  if lacks PARQUET_INCLUDE_DIR; then wheels+=("$(grep '^pyarrow==' scripts/requirements/tests.txt)"); fi
  if lacks CUDNN_FRONTEND_INCLUDE_DIR; then wheels+=("$cudnn_frontend"); fi
  if lacks CUDNN_INCLUDE_DIR; then
    nvcc=$(sed -n 's/^CUDAToolkit_NVCC_EXECUTABLE:.*=//p' "$cache")
    wheels+=("nvidia-cudnn-cu$("$nvcc" --version | sed -n 's/.*release \([0-9]*\).*/\1/p')==9.19.0.56")
  fi
  ((${#wheels[@]})) && [[ -z ${LOCKSTEP_PYTHON:-} ]] || return 0
  say "Installing ${wheels[*]}"
  { make_python && pip_install "${wheels[@]}"; } || say "That failed, so the build goes without."
}

# configure [CMAKE OPTION...]
configure() {
  have cmake || { say "lockstep needs CMake 3.22 or later. Install it, or load its module."; exit 1; }
  # CMake reads these variables for a new build folder only, so an existing one keeps its settings.
  if have ninja; then export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}; fi
  if have ccache; then export CMAKE_CXX_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER:-ccache}; fi
  local command=(cmake -S . -B "$build_dir" -DLOCKSTEP_PYTHON="$python" "$@")
  "${command[@]}" --log-level=ERROR >/dev/null
  install_missing_wheels
  "${command[@]}" --log-level=NOTICE
}

compile() { cmake --build "$build_dir" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" "$@"; }

# build [CMAKE OPTION...]
build() {
  configure "$@"
  compile --target all
}
