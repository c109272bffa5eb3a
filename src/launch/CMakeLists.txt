target_sources(lockstep PRIVATE host_probes.cpp hosts.cpp keeper.cpp mpirun_line.cpp outcome.cpp processes.cpp relay.cpp
               restarts.cpp roster.cpp script.cpp script_agent.cpp script_rank.cpp signals.cpp slurm.cpp supervisor.cpp
               transcript.cpp)
