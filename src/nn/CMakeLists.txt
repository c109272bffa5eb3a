target_sources(lockstep PRIVATE builder.cpp custom_parts.cpp fusion.cpp memory_plan.cpp network.cpp workspace.cpp
               layers/attention.cpp layers/columns.cpp layers/elementwise.cpp layers/embeddings.cpp layers/linear.cpp
               layers/norms.cpp layers/pools.cpp)
