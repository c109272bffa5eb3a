target_sources(lockstep PRIVATE agreement.cpp applied_model.cpp batch_pass.cpp checkpointer.cpp data_loader.cpp
               device.cpp early_stopping.cpp engine.cpp evaluate.cpp evaluator.cpp inference.cpp known_step.cpp loop.cpp
               model.cpp non_finite.cpp option_checks.cpp predict.cpp prediction_format.cpp problem.cpp
               reduction_check.cpp resident_samples.cpp run_archive.cpp run_record.cpp samples.cpp saved_weights.cpp
               scores.cpp settings.cpp starting_weights.cpp step_timer.cpp stepper.cpp summary.cpp train.cpp
               transport_choice.cpp warnings.cpp)
