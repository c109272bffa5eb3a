#!/usr/bin/env bash
# Builds and installs the programs and the library. rattler-build runs this, and sets PREFIX and CMAKE_ARGS.
set -euo pipefail

if [[ -n ${CCACHE_DIR:-} ]]; then
  # Each build installs the compilers anew, so their timestamps say nothing.
  export CMAKE_CXX_COMPILER_LAUNCHER=ccache CMAKE_CUDA_COMPILER_LAUNCHER=ccache CCACHE_COMPILERCHECK=content
fi
unset CUDAARCHS # conda-forge lists GPUs older than the kernels support, so cmake/Cuda.cmake chooses.
read -ra conda_options <<<"$CMAKE_ARGS"
cmake -S . -B build -G Ninja "${conda_options[@]}" -DCMAKE_INSTALL_PREFIX="$PREFIX" -DLOCKSTEP_BUILD_TESTS=OFF \
  -DCUDNN_FRONTEND_INCLUDE_DIR="$CUDNN_FRONTEND_INCLUDE_DIR"
cmake --build build --parallel "$CPU_COUNT"
cmake --install build --strip
