# Only NCCL's header is needed to build, with the CUDA headers that it includes. The library is loaded at run time.
if(LOCKSTEP_NCCL)
  find_package(CUDAToolkit QUIET)
  find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${NCCL_ROOT} ENV NCCL_ROOT ENV NCCL_HOME ${CUDAToolkit_INCLUDE_DIRS}
            PATH_SUFFIXES include)
endif()
if(LOCKSTEP_NCCL AND CUDAToolkit_FOUND AND NCCL_INCLUDE_DIR)
  add_library(nccl-headers INTERFACE IMPORTED)
  target_include_directories(nccl-headers INTERFACE ${NCCL_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
  find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 HINTS ${NCCL_INCLUDE_DIR}/.. PATH_SUFFIXES lib lib64)
  cmake_path(GET NCCL_LIBRARY PARENT_PATH nccl_folder)
endif()
lockstep_optional_part(NCCL LOCKSTEP_NCCL "TARGET;nccl-headers" "the CUDA toolkit, and nccl.h (see NCCL_ROOT)")
