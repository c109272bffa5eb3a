target_sources(lockstep PRIVATE buckets.cpp replicated.cpp sharded.cpp)
