target_sources(lockstep PRIVATE model_spec.cpp models.cpp resnet.cpp sequential.cpp)
