target_sources(lockstep PRIVATE batch_pass.cpp checkpointer.cpp early_stopping.cpp loop.cpp model_choices.cpp
               non_finite.cpp run_archive.cpp run_record.cpp settings.cpp starting_weights.cpp step_timer.cpp
               stepper.cpp train.cpp)
