add_library(lockstep-cli STATIC command_line.cpp commands.cpp config_file.cpp job_command.cpp run_command.cpp
            status_command.cpp text_streams.cpp train_command.cpp)
target_link_libraries(lockstep-cli PUBLIC lockstep lockstep-internals
                      PRIVATE cxxopts::cxxopts tomlplusplus::tomlplusplus)
# cxxopts' regular expressions overflow the stack on a long argument.
target_compile_definitions(lockstep-cli PRIVATE CXXOPTS_NO_REGEX)

add_executable(lockstep-program main.cpp)
set_target_properties(lockstep-program PROPERTIES OUTPUT_NAME lockstep)
target_link_libraries(lockstep-program PRIVATE lockstep-cli)
get_property(optional_parts GLOBAL PROPERTY lockstep_optional_parts)
file(CONFIGURE OUTPUT build_options.h CONTENT [[
#define LOCKSTEP_ARCH "@LOCKSTEP_ARCH@"
#define LOCKSTEP_OPTIONAL_PARTS "@optional_parts@"
]])
target_include_directories(lockstep-cli PUBLIC ${CMAKE_CURRENT_BINARY_DIR})

add_executable(lockstep-allreduce-bench allreduce_bench_main.cpp)
target_link_libraries(lockstep-allreduce-bench PRIVATE lockstep-cli)
