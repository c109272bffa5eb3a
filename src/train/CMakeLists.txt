target_sources(lockstep PRIVATE announcement.cpp balancer.cpp batch_pass.cpp checkpoint_manager.cpp checkpointer.cpp
               dealing.cpp defaults.cpp early_stopping.cpp eval_set.cpp loop.cpp loss_history.cpp memory_choices.cpp
               memory_needs.cpp memory_report.cpp model_choices.cpp non_finite.cpp run_plan.cpp run_writer.cpp
               settings.cpp slicer.cpp starting_point.cpp starting_weights.cpp step_estimate.cpp step_timer.cpp
               stepper.cpp train.cpp)
