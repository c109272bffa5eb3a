target_sources(lockstep PRIVATE attempt.cpp hosts.cpp keeper.cpp mpirun_line.cpp outcome.cpp processes.cpp relay.cpp
               restarts.cpp roster.cpp signals.cpp slurm.cpp transcript.cpp)
