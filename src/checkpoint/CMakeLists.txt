target_sources(lockstep PRIVATE model_description.cpp model_file.cpp safetensors.cpp)
