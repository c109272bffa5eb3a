add_library(test-support OBJECT support/allocations.cpp)
target_include_directories(test-support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test-support PUBLIC lockstep lockstep-internals GTest::gmock)
target_compile_definitions(test-support PUBLIC $<$<BOOL:${LOCKSTEP_SANITIZE}>:LOCKSTEP_SANITIZE>)

add_library(deferred-backend STATIC support/deferred_backend.cpp)
target_include_directories(deferred-backend PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(deferred-backend PUBLIC lockstep lockstep-internals)

file(GLOB unit_sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(unit-tests ${unit_sources})
target_link_libraries(unit-tests PRIVATE test-support lockstep-cli GTest::gtest_main)
add_test(NAME unit COMMAND unit-tests --gtest_brief=1 --gtest_filter=-Cuda/*)
set_tests_properties(unit PROPERTIES TIMEOUT 600 ENVIRONMENT CUDA_VISIBLE_DEVICES=)
add_test(NAME real-gpu COMMAND unit-tests --gtest_brief=1 --gtest_filter=Cuda/*)
set_tests_properties(real-gpu PROPERTIES TIMEOUT 300 SKIP_REGULAR_EXPRESSION "PASSED  . 0 tests")

file(GLOB mpi_sources CONFIGURE_DEPENDS mpi/*.cpp)
add_executable(mpi-tests ${mpi_sources})
target_link_libraries(mpi-tests PRIVATE test-support deferred-backend)
set(rank_counts 1 2 3 5)
if(LOCKSTEP_SANITIZE) # Everything takes five times as long.
  set(rank_counts 3)
  set(e2e_subset -m sanitize)
endif()
foreach(ranks ${rank_counts})
  add_test(NAME mpi-${ranks} COMMAND ${MPIEXEC_EXECUTABLE} -n ${ranks} --oversubscribe $<TARGET_FILE:mpi-tests>
                                     --gtest_brief=1)
  set_tests_properties(mpi-${ranks} PROPERTIES TIMEOUT 300 PROCESSORS ${ranks} ENVIRONMENT
                       "OMPI_ALLOW_RUN_AS_ROOT=1;OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1;OMPI_MCA_mpi_yield_when_idle=1")
  set_property(TEST mpi-${ranks} APPEND PROPERTY ENVIRONMENT CUDA_VISIBLE_DEVICES=)
endforeach()

lockstep_compile_by_folder(unit-tests mpi-tests)

add_subdirectory(fuzz)
add_subdirectory(programs)
add_subdirectory(stand_in)
# The tests mostly wait, so they run side by side. A file's fault jobs share a fixture.
set(e2e_workers --numprocesses=3 --dist=loadfile)
file(GLOB watched CONFIGURE_DEPENDS e2e/test_watched_*.py)
add_test(NAME e2e WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
         COMMAND ${LOCKSTEP_PYTHON} -m pytest --durations=5 ${e2e_workers} ${e2e_subset} --ignore-glob=*/test_watched_*)
set_tests_properties(e2e PROPERTIES TIMEOUT 2700 ENVIRONMENT LOCKSTEP_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
# These import PyTorch hundreds of times, which would starve the tests with short timeouts. 5 means that none was chosen.
if(NOT LOCKSTEP_SANITIZE)
  add_test(NAME e2e-watched WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} COMMAND ${LOCKSTEP_PYTHON} -m pytest ${watched})
  set_tests_properties(e2e-watched PROPERTIES TIMEOUT 1800 SKIP_RETURN_CODE 5
                       ENVIRONMENT LOCKSTEP_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
endif()
