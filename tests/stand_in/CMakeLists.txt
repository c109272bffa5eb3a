# Stand-ins for a GPU and NVIDIA's libraries. settings.hpp says what they are.
add_library(stand-in-cuda SHARED driver.cpp)
set_target_properties(stand-in-cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/stand-in-cuda)

if(TARGET nccl-headers)
  add_library(stand-in-nccl SHARED nccl.cpp ${PROJECT_SOURCE_DIR}/src/comm/reduction.cpp)
  set_target_properties(stand-in-nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/stand-in-nccl)
  target_include_directories(stand-in-nccl PRIVATE ${PROJECT_SOURCE_DIR}/include
                             ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(stand-in-nccl PRIVATE nccl-headers Eigen3::Eigen OpenMP::OpenMP_CXX)
  add_dependencies(mpi-tests stand-in-nccl)
  target_compile_definitions(mpi-tests PRIVATE STAND_IN_NCCL="$<TARGET_SONAME_FILE:stand-in-nccl>")
else()
  target_compile_definitions(mpi-tests PRIVATE STAND_IN_NCCL="")
endif()

if(NOT LOCKSTEP_HAS_CUDA)
  return()
endif()

# These objects come first in a program, so the real runtime, kernels and cuDNN stay unlinked.
add_library(stand-in-gpu OBJECT cublas_lt.cpp cudnn.cpp kernels.cpp memory.cpp race_detector.cpp runtime.cpp threads.cpp)
target_link_libraries(stand-in-gpu PUBLIC lockstep-internals lockstep-cuda-host)
target_include_directories(stand-in-gpu PUBLIC ${PROJECT_SOURCE_DIR}/tests PRIVATE ${PROJECT_SOURCE_DIR}/include)
target_compile_definitions(stand-in-gpu PRIVATE EIGEN_DONT_PARALLELIZE)
target_link_options(stand-in-gpu INTERFACE LINKER:--wrap=dlopen LINKER:--export-dynamic)
# The sanitizer's hooks are the race detector's. Like nvcc, the compiler may fuse no multiply with an add.
set_source_files_properties(kernels.cpp planted_kernels.cpp PROPERTIES COMPILE_OPTIONS
                            "-fsanitize=thread;-O1;-ffp-contract=off;-fno-strict-aliasing;-Wno-unknown-pragmas")
set_source_files_properties(cudnn.cpp PROPERTIES COMPILE_OPTIONS -O1)

function(add_on_stand_in name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE stand-in-gpu lockstep-cli)
endfunction()

add_on_stand_in(lockstep-on-stand-in-gpu ${PROJECT_SOURCE_DIR}/src/cli/main.cpp)
add_on_stand_in(allreduce-bench-on-stand-in-gpu ${PROJECT_SOURCE_DIR}/src/cli/allreduce_bench_main.cpp)
add_on_stand_in(endless-kernel-on-stand-in-gpu ../programs/endless_kernel.cpp)
add_on_stand_in(unet-on-stand-in-gpu ${PROJECT_SOURCE_DIR}/examples/unet.cpp)
add_on_stand_in(dry-train dry_train.cpp)

file(GLOB conformance_sources CONFIGURE_DEPENDS ../unit/backend_*_test.cpp ../unit/cuda_*_test.cpp)
add_executable(stand-in-gpu-tests ${conformance_sources})
target_link_libraries(stand-in-gpu-tests PRIVATE stand-in-gpu test-support GTest::gtest_main)
lockstep_compile_by_folder(stand-in-gpu-tests)
add_test(NAME stand-in-gpu COMMAND stand-in-gpu-tests --gtest_brief=1)
set_tests_properties(stand-in-gpu PROPERTIES TIMEOUT 600 FAIL_REGULAR_EXPRESSION SKIPPED)

add_executable(planted-fault-tests planted_faults_test.cpp planted_kernels.cpp)
target_link_libraries(planted-fault-tests PRIVATE stand-in-gpu lockstep GTest::gmock_main)
add_test(NAME planted-faults COMMAND planted-fault-tests --gtest_brief=1)
set_tests_properties(planted-faults PROPERTIES TIMEOUT 60)
