target_sources(lockstep PRIVATE declarations.cpp hardware.cpp option_table.cpp)
