target_sources(lockstep PRIVATE auc.cpp median.cpp metrics_log.cpp progress.cpp terminal.cpp)
target_include_directories(lockstep SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
