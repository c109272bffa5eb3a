cmake_minimum_required(VERSION 3.22)
project(lockstep VERSION 0.1.0 DESCRIPTION "A data-parallel neural-network trainer that never hangs" LANGUAGES C CXX)

option(LOCKSTEP_BUILD_TESTS "Build the tests and the benchmarks' helpers" ${PROJECT_IS_TOP_LEVEL})
option(LOCKSTEP_WERROR "Treat warnings as errors" OFF)
option(LOCKSTEP_SANITIZE "Build with AddressSanitizer and UBSan" OFF)
option(LOCKSTEP_ONEDNN "Use oneDNN for matrix products where it is installed" ON)
option(LOCKSTEP_PMIX "Hold a roll call through PMIx where it is installed; it must be the one that MPI uses" ON)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

include(cmake/CompilerOptions.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(src)
if(LOCKSTEP_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
