target_sources(lockstep PRIVATE replicated.cpp)
