target_sources(lockstep PRIVATE allreduce_bench.cpp bench_table.cpp cuda_driver.cpp doctor.cpp facts.cpp finding.cpp
               gpu_checks.cpp host_checks.cpp link_checks.cpp link_speed.cpp nccl_checks.cpp nccl_trial.cpp
               network_checks.cpp probe_plan.cpp probes.cpp survey.cpp sysfs.cpp)
