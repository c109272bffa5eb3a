target_sources(lockstep PRIVATE buckets.cpp exchange.cpp fully_sharded.cpp gradient_norm.cpp ordered_reducer.cpp
               replicated.cpp sharded_optimizer.cpp sparse_reducer.cpp sum_tree.cpp unit_reducer.cpp units.cpp)
