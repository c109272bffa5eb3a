# shellcheck shell=bash
# What the scripts share. Sourcing it moves to the top of the repository.

cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." || exit
build_dir=${LOCKSTEP_BUILD_DIR:-build}
tools_dir=$HOME/.cache/lockstep # .ci/run keeps PyTorch and the Python linters here.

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
# Where it cannot, it names them and goes on: CMake may find a cluster's own copies.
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

# use_arrow PYTHON: Debian has no package of Arrow, which reads Parquet. So unless that Python has pyarrow, Arrow's own
# wheel goes among the tools, for the build and the tests.
use_arrow() {
  "$1" -c "import pyarrow" 2>/dev/null && return
  export PYTHONPATH=$tools_dir/pyarrow${PYTHONPATH:+:$PYTHONPATH}
  "$1" -c "import pyarrow" 2>/dev/null ||
    "$1" -m pip install -q --no-deps --upgrade --root-user-action=ignore --target "$tools_dir/pyarrow" "pyarrow==27.*" ||
    say "pip could not install pyarrow, so this build reads no Parquet."
}

# configure [CMAKE OPTION...]
configure() {
  have cmake || { say "lockstep needs CMake 3.22 or later. Install it, or load its module."; exit 1; }
  # CMake reads these variables for a new build folder only, so an existing one keeps its settings.
  if have ninja; then export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}; fi
  if have ccache; then export CMAKE_CXX_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER:-ccache}; fi
  cmake -S . -B "$build_dir" --log-level=WARNING "$@"
}

compile() { cmake --build "$build_dir" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" "$@"; }

# build [CMAKE OPTION...]
build() {
  configure "$@"
  compile --target all
}

# Prints the Python to test with: $LOCKSTEP_PYTHON, else one that has PyTorch too, else one that has what all tests need.
find_python() {
  if [[ -n ${LOCKSTEP_PYTHON:-} ]]; then
    echo "$LOCKSTEP_PYTHON"
    return
  fi
  local extra python
  for extra in ", torch, safetensors" ""; do
    for python in "$tools_dir/torch/bin/python" python3 /usr/bin/python3; do
      if "$python" -c "import numpy, pytest, pytest_timeout$extra" 2>/dev/null; then
        command -v "$python"
        return
      fi
    done
  done
  say "The tests need a Python with numpy, pytest and pytest-timeout. Install them, or set LOCKSTEP_PYTHON."
  return 1
}
