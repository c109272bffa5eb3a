target_sources(lockstep PRIVATE activity.cpp agree.cpp interfaces.cpp job.cpp launcher.cpp mpi.cpp result_line.cpp
               runtime.cpp straggler.cpp trace_file.cpp watchdog/contact.cpp watchdog/courier.cpp watchdog/pinger.cpp
               watchdog/inquiry.cpp watchdog/mesh.cpp
               watchdog/observer.cpp watchdog/rank_table.cpp watchdog/report.cpp watchdog/stack_trace.cpp
               watchdog/traps.cpp watchdog/verdict.cpp watchdog/watch.cpp watchdog/watchdog.cpp)

# Stack traces can name only the functions that a program exports.
target_link_libraries(lockstep PRIVATE ${CMAKE_DL_LIBS})
target_link_options(lockstep INTERFACE $<HOST_LINK:-rdynamic>)

if(LOCKSTEP_PMIX AND PMIX_FOUND)
  target_sources(lockstep PRIVATE pmix_roll_call.cpp)
  target_link_libraries(lockstep PRIVATE PkgConfig::PMIX)
else()
  message(WARNING "Without PMIx (Debian: libpmix-dev), a report cannot name a rank that never started.")
  target_sources(lockstep PRIVATE no_pmix.cpp)
endif()
