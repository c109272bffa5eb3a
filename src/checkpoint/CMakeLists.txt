target_sources(lockstep PRIVATE checkpoint_file.cpp folder_lock.cpp found_checkpoint.cpp hub_folder.cpp
               image_classifier_files.cpp model_description.cpp model_file.cpp
               model_writer.cpp part_copies.cpp retention.cpp stall_warning.cpp staged_file.cpp
               peft_files.cpp run_files.cpp run_folder.cpp safetensors.cpp store.cpp timm_files.cpp
               tokenizer_folder.cpp transformers_config.cpp transformers_files.cpp vocabulary_file.cpp)
