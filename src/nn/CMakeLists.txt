target_sources(lockstep PRIVATE custom_parts.cpp layers.cpp model_spec.cpp network.cpp sparse_layer.cpp workspace.cpp)
