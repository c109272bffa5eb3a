# A user's project that builds lockstep as a part of itself. scripts/check-builds runs it.
cmake_minimum_required(VERSION 3.22)
project(fetches-lockstep LANGUAGES CXX)

include(FetchContent)
FetchContent_Declare(lockstep GIT_REPOSITORY ${LOCKSTEP_URL} GIT_TAG ${LOCKSTEP_COMMIT})
FetchContent_MakeAvailable(lockstep)
if(TARGET unit-tests)
  message(FATAL_ERROR "A project that fetches lockstep should not get its tests.")
endif()

add_executable(own-loop ${lockstep_SOURCE_DIR}/examples/own_loop.cpp)
target_link_libraries(own-loop PRIVATE lockstep::lockstep)
