target_sources(lockstep PRIVATE attempt.cpp hosts.cpp keeper.cpp mpirun_line.cpp outcome.cpp processes.cpp relay.cpp
                                signals.cpp slurm.cpp transcript.cpp)
