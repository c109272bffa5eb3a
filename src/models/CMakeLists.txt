target_sources(lockstep PRIVATE architecture.cpp gpt2.cpp llama.cpp model_spec.cpp models.cpp resnet.cpp sequential.cpp
               transformer_spec.cpp vit.cpp)
