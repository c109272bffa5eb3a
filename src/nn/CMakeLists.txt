target_sources(lockstep PRIVATE layers.cpp model_spec.cpp network.cpp sparse_layer.cpp workspace.cpp)
