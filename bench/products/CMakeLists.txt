add_executable(products-bench main.cpp)
target_link_libraries(products-bench PRIVATE lockstep lockstep-internals)
