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
    # sm_80's code also runs on sm_86 and sm_89, and GPUs that have none of their own compile sm_90's PTX.
    if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
      set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
      if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
        list(APPEND CMAKE_CUDA_ARCHITECTURES 100-real 120-real)
      endif()
    endif()
    set(CMAKE_CUDA_RUNTIME_LIBRARY None)
    enable_language(CUDA)
    set(LOCKSTEP_HAS_CUDA ON)
  endif()
endif()

set(cuda_needs "the CUDA toolkit, 12 or later")
if(LOCKSTEP_HAS_CUDA_HEADERS AND LOCKSTEP_SANITIZE)
  set(cuda_needs "a build without LOCKSTEP_SANITIZE")
elseif(LOCKSTEP_HAS_CUDA_HEADERS)
  set(cuda_needs "an nvcc that can compile a test program (see CMAKE_CUDA_HOST_COMPILER)")
endif()
lockstep_optional_part(CUDA LOCKSTEP_CUDA LOCKSTEP_HAS_CUDA "${cuda_needs}"
                       "${CUDAToolkit_VERSION_MAJOR}.${CUDAToolkit_VERSION_MINOR}")

set(cudnn_needs CUDA)
if(LOCKSTEP_HAS_CUDA)
  message(STATUS "CUDA back end: toolkit ${CUDAToolkit_VERSION}, for ${CMAKE_CUDA_ARCHITECTURES}")
  find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS}
            PATHS ${wheels_folder}/nvidia/cudnn/include DOC "Where cuDNN 9's headers are")
  find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h HINTS ${CUDAToolkit_INCLUDE_DIRS} PATHS ${wheels_folder}/include
            DOC "Where the headers of cuDNN's frontend are")
  if(CUDNN_INCLUDE_DIR AND CUDNN_FRONTEND_INCLUDE_DIR)
    set(LOCKSTEP_HAS_CUDNN ON)
  endif()
  set(cudnn_needs "cuDNN 9 in CUDNN_INCLUDE_DIR, and its frontend in CUDNN_FRONTEND_INCLUDE_DIR")
endif()
lockstep_optional_part(cuDNN LOCKSTEP_CUDA LOCKSTEP_HAS_CUDNN "${cudnn_needs}")
