# Small programs on the library, which the end-to-end tests run.
add_executable(maths-probe maths_probe.cpp)
target_link_libraries(maths-probe PRIVATE lockstep lockstep-internals)

add_executable(render-templates render_templates.cpp)
target_link_libraries(render-templates PRIVATE lockstep lockstep-internals)

add_executable(fault-probe fault_probe.cpp)
target_link_libraries(fault-probe PRIVATE lockstep lockstep-internals)

# The same under ThreadSanitizer. Only the code that the watchdog's thread shares is compiled again: it comes first, so
# the library's own copy stays unlinked.
if(NOT LOCKSTEP_SANITIZE)
  get_target_property(watch_sources lockstep-watch SOURCES)
  list(TRANSFORM watch_sources PREPEND ${PROJECT_SOURCE_DIR}/src/watch/ REGEX "^[^/]")
  get_target_property(cluster_sources lockstep SOURCES)
  list(FILTER cluster_sources INCLUDE REGEX "/src/cluster/")
  add_executable(fault-probe-tsan fault_probe.cpp ${watch_sources} ${cluster_sources})
  target_link_libraries(fault-probe-tsan PRIVATE lockstep lockstep-internals $<TARGET_NAME_IF_EXISTS:PkgConfig::PMIX>)
  target_compile_options(fault-probe-tsan PRIVATE -fsanitize=thread -Og -g1)
  target_link_options(fault-probe-tsan PRIVATE -fsanitize=thread)
  lockstep_compile_by_folder(fault-probe-tsan)
endif()

add_library(fault-shim MODULE fault_shim.cpp)
set_target_properties(fault-shim PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
target_link_libraries(fault-shim PRIVATE MPI::MPI_CXX ${CMAKE_DL_LIBS})

add_library(stand-in-cuda SHARED stand_in_cuda.cpp)
set_target_properties(stand-in-cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                      LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/stand-in-cuda)

# The CUDA back end on a CPU. The stand-in's objects come first, so the real runtime and kernels stay unlinked.
if(LOCKSTEP_HAS_CUDA)
  add_library(stand-in-gpu OBJECT stand_in_gpu.cpp)
  target_link_libraries(stand-in-gpu PUBLIC lockstep-internals lockstep-cuda-host)
  target_include_directories(stand-in-gpu PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_options(stand-in-gpu INTERFACE LINKER:--wrap=dlopen LINKER:--export-dynamic)
  target_compile_options(stand-in-gpu PRIVATE -ffp-contract=off) # As nvcc is told.

  add_executable(lockstep-on-stand-in-gpu ${PROJECT_SOURCE_DIR}/src/cli/main.cpp)
  target_link_libraries(lockstep-on-stand-in-gpu PRIVATE stand-in-gpu lockstep-cli)
  add_executable(allreduce-bench-on-stand-in-gpu ${PROJECT_SOURCE_DIR}/src/cli/allreduce_bench_main.cpp)
  target_link_libraries(allreduce-bench-on-stand-in-gpu PRIVATE stand-in-gpu lockstep-cli)

  add_executable(endless-kernel endless_kernel.cpp)
  target_link_libraries(endless-kernel PRIVATE lockstep lockstep-internals CUDA::toolkit)
  add_executable(endless-kernel-on-stand-in-gpu endless_kernel.cpp)
  target_link_libraries(endless-kernel-on-stand-in-gpu PRIVATE stand-in-gpu lockstep)

  file(GLOB conformance_sources CONFIGURE_DEPENDS ../unit/backend_*_test.cpp)
  add_executable(stand-in-gpu-tests ${conformance_sources} ../unit/cuda_backend_test.cpp
                 ../unit/cuda_precision_test.cpp)
  target_link_libraries(stand-in-gpu-tests PRIVATE stand-in-gpu test-support GTest::gtest_main)
  lockstep_compile_by_folder(stand-in-gpu-tests)
  add_test(NAME stand-in-gpu COMMAND stand-in-gpu-tests --gtest_brief=1)
  set_tests_properties(stand-in-gpu PROPERTIES TIMEOUT 300 FAIL_REGULAR_EXPRESSION SKIPPED)
endif()

if(LOCKSTEP_HAS_CUDNN)
  add_executable(cudnn-graph-tests cudnn_graph_test.cpp)
  target_link_libraries(cudnn-graph-tests PRIVATE lockstep lockstep-internals CUDA::toolkit GTest::gmock_main)
  add_test(NAME cudnn-graphs COMMAND cudnn-graph-tests --gtest_brief=1)
  set_tests_properties(cudnn-graphs PROPERTIES TIMEOUT 60)
endif()

add_executable(deferred-train deferred_train.cpp)
target_link_libraries(deferred-train PRIVATE deferred-backend lockstep-cli)

if(TARGET nccl-headers)
  add_library(stand-in-nccl SHARED stand_in_nccl.cpp ${PROJECT_SOURCE_DIR}/src/comm/reduction.cpp)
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

add_executable(library-user library_user.cpp)
target_link_libraries(library-user PRIVATE lockstep MPI::MPI_CXX)

add_executable(released-api released_api.cpp)
target_link_libraries(released-api PRIVATE lockstep MPI::MPI_CXX)
