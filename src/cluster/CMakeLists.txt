target_sources(lockstep PRIVATE activity.cpp agree.cpp interface_choice.cpp job.cpp mpi.cpp runtime.cpp trace_file.cpp)

# Stack traces can name only the functions that a program exports.
target_link_libraries(lockstep PRIVATE ${CMAKE_DL_LIBS})
target_link_options(lockstep INTERFACE $<HOST_LINK:-rdynamic>)

if(LOCKSTEP_PMIX AND PMIX_FOUND)
  target_sources(lockstep PRIVATE pmix_roll_call.cpp)
  target_link_libraries(lockstep PRIVATE PkgConfig::PMIX)
else()
  target_sources(lockstep PRIVATE no_pmix.cpp)
endif()
