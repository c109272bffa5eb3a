target_sources(lockstep PRIVATE applied_model.cpp evaluate.cpp evaluator.cpp inference.cpp predict.cpp
               prediction_format.cpp scores.cpp)
