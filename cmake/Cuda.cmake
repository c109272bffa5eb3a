# Sets LOCKSTEP_HAS_CUDA if the programs get the CUDA back end, and LOCKSTEP_HAS_CUDA_HEADERS if its host side compiles.
if(LOCKSTEP_CUDA)
  find_package(CUDAToolkit 12 QUIET)
endif()
if(LOCKSTEP_CUDA AND TARGET CUDA::cudart_static AND TARGET CUDA::cublasLt)
  set(LOCKSTEP_HAS_CUDA_HEADERS ON)
endif()

# NVIDIA's driver does not start under AddressSanitizer.
if(LOCKSTEP_HAS_CUDA_HEADERS AND NOT LOCKSTEP_SANITIZE)
  # The toolkit is often installed without being on the PATH.
  if(NOT DEFINED ENV{CUDACXX})
    set(ENV{CUDACXX} ${CUDAToolkit_NVCC_EXECUTABLE})
  endif()
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    # sm_80's code also runs on sm_86 and sm_89, and later GPUs compile sm_90's PTX.
    if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
      set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
    endif()
    set(CMAKE_CUDA_RUNTIME_LIBRARY None)
    enable_language(CUDA)
    set(LOCKSTEP_HAS_CUDA ON)
  else()
    message(WARNING "Building for CPUs alone: ${CUDAToolkit_NVCC_EXECUTABLE} cannot compile a test program. "
                    "CMAKE_CUDA_HOST_COMPILER names a C++ compiler that it supports.")
  endif()
endif()

if(LOCKSTEP_HAS_CUDA)
  message(STATUS "CUDA back end: toolkit ${CUDAToolkit_VERSION}, for ${CMAKE_CUDA_ARCHITECTURES}")
else()
  message(STATUS "CUDA back end: not built")
endif()
