target_sources(lockstep PRIVATE activity.cpp agree.cpp job.cpp launcher.cpp mpi.cpp runtime.cpp)
