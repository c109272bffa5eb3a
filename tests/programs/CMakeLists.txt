# Small programs on the library, which the end-to-end tests run.
add_executable(maths-probe maths_probe.cpp)
target_link_libraries(maths-probe PRIVATE lockstep lockstep-internals)

add_executable(fault-probe fault_probe.cpp)
target_link_libraries(fault-probe PRIVATE lockstep lockstep-internals)

add_library(fault-shim MODULE fault_shim.cpp)
set_target_properties(fault-shim PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
target_link_libraries(fault-shim PRIVATE MPI::MPI_CXX ${CMAKE_DL_LIBS})

add_library(stand-in-cuda SHARED stand_in_cuda.cpp)
set_target_properties(stand-in-cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/stand-in-cuda)

# lockstep with the CUDA back end on a CPU. These objects come first, so the real runtime and kernels stay unlinked.
if(LOCKSTEP_HAS_CUDA)
  add_executable(lockstep-on-stand-in-gpu ${PROJECT_SOURCE_DIR}/src/cli/main.cpp stand_in_gpu.cpp)
  target_link_libraries(lockstep-on-stand-in-gpu PRIVATE lockstep-cli lockstep-cuda-host)
  target_link_options(lockstep-on-stand-in-gpu PRIVATE LINKER:--wrap=dlopen)
  set_target_properties(lockstep-on-stand-in-gpu PROPERTIES ENABLE_EXPORTS ON)
endif()
