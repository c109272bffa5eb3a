target_sources(lockstep PRIVATE host_probes.cpp supervisor.cpp hosts.cpp keeper.cpp mpirun_line.cpp outcome.cpp processes.cpp relay.cpp
               restarts.cpp roster.cpp signals.cpp slurm.cpp transcript.cpp)
