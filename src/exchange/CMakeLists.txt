target_sources(lockstep PRIVATE buckets.cpp delayed.cpp gradient_norm.cpp ordered.cpp replicated.cpp sharded.cpp
               sparse.cpp sum_tree.cpp)
