target_sources(lockstep PRIVATE buckets.cpp ordered.cpp replicated.cpp sharded.cpp sum_tree.cpp)
