# What lockstep builds and tests with, for a cluster where you are not root:
#   micromamba create -f environment.yml && micromamba run -n lockstep scripts/demo
name: lockstep
channels:
  - conda-forge
dependencies:
  - binutils # The compilers come without `ar`.
  - cmake
  - cxx-compiler
  - c-compiler
  - ninja
  - pkg-config
  - cxxopts
  - eigen
  - fmt
  - giflib
  - libexif
  - libhwloc
  - libhwy
  - libjpeg-turbo
  - libparquet
  - libpng
  - libutf8proc
  - libwebp-base
  - nlohmann_json
  - onednn
  - openmpi=5.0.5 # It carries PMIx with its headers. A later one needs libpmix-devel beside it.
  - libprotobuf
  - pcre2
  - tomlplusplus
  - ucx # Otherwise Open MPI may load an older one from the system.
  - xxhash
  - zlib
  # For the tests, whose Python packages scripts/test installs.
  - gmock
  - python=3.12
