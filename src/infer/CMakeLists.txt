target_sources(lockstep PRIVATE applied_model.cpp evaluate.cpp evaluator.cpp export.cpp generate.cpp inference.cpp output_file.cpp
               predict.cpp prediction_format.cpp scores.cpp tokenize.cpp)
