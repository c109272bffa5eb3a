target_sources(lockstep PRIVATE balancer.cpp batch_pass.cpp checkpointer.cpp defaults.cpp early_stopping.cpp
               eval_set.cpp loop.cpp micro_batches.cpp model_choices.cpp non_finite.cpp run_archive.cpp run_record.cpp
               settings.cpp slicer.cpp starting_weights.cpp step_timer.cpp stepper.cpp train.cpp)
