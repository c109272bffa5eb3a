target_sources(lockstep PRIVATE activation_checkpointing.cpp builder.cpp custom_parts.cpp fusion.cpp graph.cpp
               instructions.cpp lora.cpp memory_plan.cpp network.cpp parameter_store.cpp scratch_plan.cpp workspace.cpp
               layers/attention.cpp layers/columns.cpp layers/elementwise.cpp layers/embeddings.cpp layers/linear.cpp
               layers/losses.cpp layers/norms.cpp layers/pools.cpp)
