target_sources(lockstep PRIVATE gpt2.cpp llama.cpp model_spec.cpp models.cpp resnet.cpp sequential.cpp
               transformer_spec.cpp)
