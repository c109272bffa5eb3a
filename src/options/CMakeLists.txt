target_sources(lockstep PRIVATE declarations.cpp option_table.cpp)
