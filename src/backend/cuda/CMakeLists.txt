# The host's side needs only the toolkit's headers, so the tests can also link it to a stand-in for the GPU.
if(LOCKSTEP_HAS_CUDA_HEADERS)
  add_library(lockstep-cuda-host OBJECT attention.cpp command_queue.cpp context.cpp convolution.cpp cublas_lt.cpp
              cuda_backend.cpp cudnn_problems.cpp dense.cpp device_memory.cpp elementwise.cpp find_gpu.cpp matmul.cpp
              multiplier.cpp norms.cpp padded_attention.cpp plain_attention.cpp pooling.cpp positions.cpp profile.cpp
              resizing.cpp runtime.cpp step.cpp sums.cpp trial.cpp)
  target_include_directories(lockstep-cuda-host PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_include_directories(lockstep-cuda-host SYSTEM PUBLIC ${CUDAToolkit_INCLUDE_DIRS})
  target_link_libraries(lockstep-cuda-host PRIVATE lockstep-internals)
  target_compile_definitions(lockstep-cuda-host PRIVATE LOCKSTEP_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
  lockstep_compile_by_folder(lockstep-cuda-host)
endif()

if(LOCKSTEP_HAS_CUDA)
  add_library(lockstep-kernels OBJECT ${PROJECT_SOURCE_DIR}/kernels/launch.cu)
  target_include_directories(lockstep-kernels PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  # The library too: Makefiles work out flags for the objects that it takes in, and CMake 3.25.1 has none for CUDA 20.
  set_target_properties(lockstep-kernels lockstep PROPERTIES CUDA_STANDARD 17)
  # Without fused multiply-adds the element maths rounds as on the CPU. Memory bounds these kernels anyway.
  target_compile_options(lockstep-kernels PRIVATE --fmad=false $<$<BOOL:${LOCKSTEP_WERROR}>:--Werror=all-warnings>)
  target_sources(lockstep PRIVATE $<TARGET_OBJECTS:lockstep-cuda-host> $<TARGET_OBJECTS:lockstep-kernels>)
  target_link_libraries(lockstep PRIVATE CUDA::cudart_static ${CMAKE_DL_LIBS})

  if(LOCKSTEP_HAS_CUDNN)
    add_library(lockstep-cudnn OBJECT cudnn.cpp)
    target_include_directories(lockstep-cudnn SYSTEM PRIVATE ${CUDNN_INCLUDE_DIR} ${CUDNN_FRONTEND_INCLUDE_DIR})
    target_compile_definitions(lockstep-cudnn PRIVATE NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING CUDNN_FRONTEND_SKIP_JSON_LIB
                               LOCKSTEP_CUDNN_LIBRARY_DIR="${CUDNN_INCLUDE_DIR}/../lib")
    target_compile_options(lockstep-cudnn PRIVATE -O1 -g0) # It takes minutes otherwise, and a graph replays its work.
  else()
    add_library(lockstep-cudnn OBJECT no_cudnn.cpp)
  endif()
  target_include_directories(lockstep-cudnn PRIVATE ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(lockstep-cudnn PRIVATE lockstep-internals lockstep-cuda-host)
  target_sources(lockstep PRIVATE $<TARGET_OBJECTS:lockstep-cudnn>)
else()
  target_sources(lockstep PRIVATE no_cuda.cpp)
endif()
