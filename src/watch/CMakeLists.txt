# The watchdogs, with the little of core/ that they use. They need no MPI. Whoever adds this folder chooses
# how it gets fmt and utf8proc.
add_library(lockstep-watch OBJECT contact.cpp failure_detector.cpp inquiry.cpp interfaces.cpp mesh.cpp
            observer.cpp pinger.cpp rank_table.cpp straggler.cpp tcp_fallback.cpp verdict.cpp script/local_socket.cpp
            script/python_stacks.cpp script/script_peers.cpp script/script_policy.cpp script/script_report.cpp
            script/script_state.cpp script/script_tables.cpp script/script_verdict.cpp script/script_watchdog.cpp
            script/wait_graph.cpp ../core/console.cpp ../core/error.cpp ../core/process_status.cpp ../core/result.cpp
            ../core/text.cpp)
target_include_directories(lockstep-watch PUBLIC .. ../../include)
target_link_libraries(lockstep-watch PUBLIC nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})

# What traps signals and ends processes is for lockstep's own jobs, and stays out of the Python package.
if(TARGET lockstep)
  target_sources(lockstep-watch PRIVATE launcher.cpp report.cpp result_line.cpp stack_trace.cpp traps.cpp watch.cpp
                 watchdog.cpp ../core/read_scope.cpp)
endif()

# Only the Python package links this.
add_library(lockstep-watch-in-process OBJECT script/c_api.cpp script/host_lookup.cpp script/in_process_watcher.cpp
            script/own_script.cpp)
target_link_libraries(lockstep-watch-in-process PUBLIC lockstep-watch)
set_target_properties(lockstep-watch lockstep-watch-in-process PROPERTIES UNITY_BUILD ${LOCKSTEP_UNITY}
                      UNITY_BUILD_BATCH_SIZE 0)
