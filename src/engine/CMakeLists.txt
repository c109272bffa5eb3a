target_sources(lockstep PRIVATE agreement.cpp data_loader.cpp byte_images.cpp chat_setup.cpp device.cpp engine.cpp feeder.cpp
               known_step.cpp model.cpp model_folder.cpp option_checks.cpp packing_feeder.cpp problem.cpp
               reduction_check.cpp resident_samples.cpp samples.cpp saved_weights.cpp summary.cpp text_setup.cpp transport_choice.cpp warnings.cpp
               weights_files.cpp)
