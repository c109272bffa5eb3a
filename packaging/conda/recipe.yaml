# scripts/build-packages builds this recipe, and sets the two variables that it reads.
context:
  version: ${{ env.get("LOCKSTEP_VERSION") }}

recipe:
  name: lockstep
  version: ${{ version }}

source:
  path: ../..

outputs:
  # The watcher is a package of its own, so that it can join a PyTorch environment without bringing an MPI.
  - package:
      name: lockstep-train
    build:
      python:
        version_independent: true # It reaches libwatch.so through ctypes.
      script:
        - python -m pip install --no-deps --no-build-isolation .
        - patchelf --set-rpath '$ORIGIN/../../..' "$SP_DIR/lockstep/libwatch.so"
      dynamic_linking:
        # rattler-build would compute the RPATH from site-packages/, which the installer moves to lib/python3.N/.
        binary_relocation: false
    requirements:
      build:
        - ${{ compiler("cxx") }}
        - ${{ stdlib("c") }}
        - binutils
        - cmake
        - ninja
        - patchelf
      host:
        - fmt
        - libutf8proc
        - nlohmann_json
        - pip
        - python 3.11.*
        - scikit-build-core
      run:
        - python >=3.10
      ignore_run_exports:
        from_package: [fmt, python]

  - package:
      name: lockstep
    build:
      script:
        file: build.sh
        env:
          CUDNN_FRONTEND_INCLUDE_DIR: ${{ env.get("CUDNN_FRONTEND_INCLUDE_DIR") }}
          CCACHE_DIR: ${{ env.get("CCACHE_DIR", default="") }}
    requirements:
      build:
        - ${{ compiler("c") }}
        - ${{ compiler("cxx") }}
        - ${{ stdlib("c") }}
        - binutils
        - ccache
        - cmake
        - cuda-nvcc ${{ cuda_version }}.*
        - ninja
        - pkg-config
      host:
        - cuda-nvrtc-dev # cuDNN's frontend includes its header.
        - cuda-cudart-dev
        - cuda-cudart-static
        - cuda-version ${{ cuda_version }}.*
        - cxxopts
        - eigen
        - fmt
        - giflib
        - libabseil
        - libarrow
        - libcublas-dev
        - libcudnn-dev
        - libexif
        - libgomp
        - libhwloc
        - libhwy
        - libiconv
        - libjpeg-turbo
        - libparquet >=21
        - libpng
        - libprotobuf
        - libutf8proc
        - libwebp-base
        - nccl
        - nlohmann_json
        - onednn
        - openmpi ${{ openmpi }}.*
        - pcre2
        - tomlplusplus
        - xxhash
        - zlib
      run:
        - ${{ pin_subpackage("lockstep-train", exact=True) }}
        - openmpi ${{ openmpi }}.*
        - ucx # Otherwise Open MPI may load an older one from the system.
        # A program on the static library links these too, and fmt by the name of its exact version.
        - cuda-cudart-static ${{ cuda_version }}.*
        - ${{ pin_compatible("fmt", upper_bound="x.x.x") }}
        - zlib
      # cuBLAS, cuDNN and NCCL take over a gigabyte. They are loaded at run time, so only users with a GPU install them.
      ignore_run_exports:
        from_package: [cuda-cudart-dev, cuda-nvrtc-dev, libcublas-dev, libcudnn-dev, nccl]
      run_constraints:
        - libcudnn 9.*
        - nccl >=2.14

about:
  summary: A data-parallel neural-network trainer that never hangs
  license: MIT
  license_file: LICENSE
