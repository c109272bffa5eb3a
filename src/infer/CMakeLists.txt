target_sources(lockstep PRIVATE applied_model.cpp chat.cpp continuation.cpp decoder.cpp evaluate.cpp evaluator.cpp
               export.cpp generate.cpp inference.cpp language_model.cpp output_file.cpp predict.cpp predict_answers.cpp
               prediction_format.cpp scores.cpp tokenize.cpp)
