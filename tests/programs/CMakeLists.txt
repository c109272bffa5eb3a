# Small programs on the library, which the end-to-end tests run.
add_executable(maths-probe maths_probe.cpp)
target_link_libraries(maths-probe PRIVATE lockstep lockstep-internals)
