target_sources(lockstep PRIVATE batch_plan.cpp)
