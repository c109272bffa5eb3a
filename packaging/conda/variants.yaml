c_compiler_version: ["14"]
cxx_compiler_version: ["14"]
c_stdlib: [sysroot]
c_stdlib_version: ["2.28"]
cuda_version: ["12.9"] # CUDA 13 needs a newer driver than many clusters have.
openmpi: ["5.0.5"] # It carries PMIx with its headers. A later one needs libpmix-devel beside it.
