target_sources(lockstep PRIVATE optimizer.cpp schedule.cpp)
