target_sources(lockstep PRIVATE auc.cpp csv_cell.cpp evaluation_text.cpp median.cpp metrics_log.cpp progress.cpp
               status_file.cpp terminal.cpp)
