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

if(LOCKSTEP_HAS_CUDA)
  add_executable(endless-kernel endless_kernel.cpp)
  target_link_libraries(endless-kernel PRIVATE lockstep lockstep-internals CUDA::toolkit)
endif()

if(LOCKSTEP_HAS_CUDNN)
  add_executable(cudnn-graph-tests cudnn_graph_test.cpp)
  target_link_libraries(cudnn-graph-tests PRIVATE lockstep lockstep-internals CUDA::toolkit GTest::gmock_main)
  add_test(NAME cudnn-graphs COMMAND cudnn-graph-tests --gtest_brief=1)
  # cuDNN wants a driver's library, and makes do with the toolkit's stub.
  find_library(CUDA_DRIVER_STUB cuda HINTS ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES stubs REQUIRED)
  file(MAKE_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/driver-stub)
  file(CREATE_LINK ${CUDA_DRIVER_STUB} ${CMAKE_CURRENT_BINARY_DIR}/driver-stub/libcuda.so.1 SYMBOLIC)
  if(CUDAToolkit_VERSION_MAJOR GREATER 12)
    file(CREATE_LINK ${CUDA_DRIVER_STUB} ${CMAKE_CURRENT_BINARY_DIR}/driver-stub/libcudart.so.12 SYMBOLIC)
  endif()
  set_tests_properties(cudnn-graphs PROPERTIES TIMEOUT 120 ENVIRONMENT_MODIFICATION
                       LD_LIBRARY_PATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR}/driver-stub)
endif()

add_executable(deferred-train deferred_train.cpp)
target_link_libraries(deferred-train PRIVATE deferred-backend lockstep-cli)

add_executable(custom-models custom_models.cpp)
target_include_directories(custom-models PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(custom-models PRIVATE lockstep-cli lockstep-internals)

add_executable(library-user library_user.cpp)
target_link_libraries(library-user PRIVATE lockstep MPI::MPI_CXX)

add_executable(released-api released_api.cpp)
target_link_libraries(released-api PRIVATE lockstep MPI::MPI_CXX)
