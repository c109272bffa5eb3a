target_sources(lockstep PRIVATE auc.cpp median.cpp progress.cpp terminal.cpp)
