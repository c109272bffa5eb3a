foreach(name peak matmul watchdog)
  add_executable(${name}-bench ${name}.cpp)
  target_link_libraries(${name}-bench PRIVATE lockstep lockstep-internals)
endforeach()
target_compile_options(peak-bench PRIVATE -O3 -ffp-contract=fast)

add_library(slow-rank MODULE slow_rank.cpp)
set_target_properties(slow-rank PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
target_include_directories(slow-rank PRIVATE ${PROJECT_SOURCE_DIR})
