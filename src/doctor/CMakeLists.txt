target_sources(lockstep PRIVATE allreduce_bench.cpp bench_table.cpp)
