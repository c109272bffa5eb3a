target_sources(lockstep PRIVATE agreement.cpp batch_pass.cpp engine.cpp evaluator.cpp loop.cpp model.cpp
               non_finite.cpp option_checks.cpp problem.cpp reduction_check.cpp checkpointer.cpp data_loader.cpp run_record.cpp settings.cpp samples.cpp saved_weights.cpp step_timer.cpp stepper.cpp
               summary.cpp train.cpp)
target_sources(lockstep PRIVATE early_stopping.cpp inference.cpp predict.cpp prediction_format.cpp scores.cpp)
target_sources(lockstep PRIVATE device.cpp known_step.cpp resident_samples.cpp)
target_sources(lockstep PRIVATE transport_choice.cpp)
