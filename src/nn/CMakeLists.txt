target_sources(lockstep PRIVATE activation_checkpointing.cpp builder.cpp fusion.cpp gradient_check.cpp graph.cpp
               instructions.cpp layer_draft.cpp lora.cpp memory_plan.cpp network.cpp parameter_store.cpp
               scratch_plan.cpp workspace.cpp
               layers/attention.cpp layers/columns.cpp layers/convolution.cpp layers/custom.cpp layers/elementwise.cpp
               layers/embeddings.cpp layers/linear.cpp layers/losses.cpp layers/norms.cpp layers/pools.cpp
               layers/shapes.cpp)
