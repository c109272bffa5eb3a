# The watchdog, with the little of core/ that it uses. It needs no MPI. Whoever adds this folder chooses
# how it gets fmt and utf8proc.
add_library(lockstep-watch OBJECT contact.cpp courier.cpp inquiry.cpp interfaces.cpp launcher.cpp mesh.cpp observer.cpp
            pinger.cpp rank_table.cpp report.cpp result_line.cpp stack_trace.cpp straggler.cpp traps.cpp verdict.cpp
            watch.cpp watchdog.cpp script/script_report.cpp script/script_state.cpp script/script_verdict.cpp
            ../core/console.cpp ../core/error.cpp ../core/process_status.cpp ../core/read_scope.cpp
            ../core/result.cpp ../core/text.cpp)
target_include_directories(lockstep-watch PUBLIC .. ../../include)
target_link_libraries(lockstep-watch PUBLIC nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS})
set_target_properties(lockstep-watch PROPERTIES UNITY_BUILD ${LOCKSTEP_UNITY} UNITY_BUILD_BATCH_SIZE 0)
