target_sources(lockstep PRIVATE host_layout.cpp host_monitor.cpp host_probes.cpp hosts.cpp job_history.cpp keeper.cpp mpirun_line.cpp
               outcome.cpp path_mtu.cpp processes.cpp relay.cpp restart_policy.cpp
               restarts.cpp roster.cpp run_status.cpp script.cpp script_agent.cpp script_rank.cpp signals.cpp slurm.cpp supervisor.cpp
               supervisor_file.cpp transcript.cpp)
