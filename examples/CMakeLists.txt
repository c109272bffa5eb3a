# Builds by itself against an installed lockstep: cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
project(lockstep-examples LANGUAGES CXX)

if(NOT TARGET lockstep::lockstep)
  find_package(lockstep REQUIRED)
endif()

add_executable(own-loop own_loop.cpp)
target_link_libraries(own-loop PRIVATE lockstep::lockstep)

add_executable(custom-layer custom_layer.cpp)
target_link_libraries(custom-layer PRIVATE lockstep::lockstep)

add_executable(unet unet.cpp)
target_link_libraries(unet PRIVATE lockstep::lockstep)
