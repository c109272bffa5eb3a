target_sources(lockstep PRIVATE auc.cpp median.cpp metrics_log.cpp progress.cpp terminal.cpp)
